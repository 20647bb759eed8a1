"""Size limits on input. docs/extraction.md and docs/formats.md list them for users."""

MAX_DOCUMENT_CHARS = 50_000_000
MAX_LINE_CHARS = 100_000_000
MAX_WHOLE_FILE_BYTES = 200_000_000
"""The maximum decompressed size of a file whose format cannot be streamed record by record."""

MAX_SENTENCE_WORDS = 4096
"""A longer sentence is split, which bounds the memory per sentence."""

MAX_PAIR_DISTANCE = 100
"""An entity is paired with at most this many following entities, so pairing takes linear time."""

MAX_LIST_PAIR_DISTANCE = 10
"""The same limit between two entities that are both inside dense lists, such as of authors."""

MAX_WORD_CHARS = 1000
"""A longer word, such as a base64 string, is truncated for the encoder and is in no entity."""

VOCABULARY_END_PIECE = "<beyond the table>"
"""A sentinel piece. It and all pieces with a higher ID have no embedding, and count as unknown."""
