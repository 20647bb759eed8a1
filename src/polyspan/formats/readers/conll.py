"""CoNLL columns, CoNLL-U and CoNLL-U Plus, read a sentence at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from polyspan.core.document import Document, Entity, Span
from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_DOCUMENT_CHARS
from polyspan.formats.document_builder import DocumentOrError
from polyspan.formats.input_stream import split_lines
from polyspan.formats.readers.conll_layout import (
    MISC_TAG_PATTERN,
    NON_WORD_ID_PATTERN,
    TAG_PATTERN,
    Block,
    Layout,
    Row,
    infer_layout,
    move_tag_last,
    parse_blocks,
    split_irregular_row,
)
from polyspan.formats.tokenized_text import align_tokens, is_split_into_characters

SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
CONLLU_SUFFIXES = (".conllu", ".conllup")
MAX_DOCUMENT_TOKENS = 8_000_000

_SAMPLE_ROWS = 30_000  # the layout is inferred from this many rows
_UNSPECIFIED = ("_", "*")


@dataclass(slots=True)
class _Sentence:
    tokens: list[str]
    spans: list[tuple[int, int, str]]  # token indices and a label
    raw_text: str | None


@dataclass(slots=True)
class _SentenceAccumulator:
    """Accumulates sentences, so that their rows need not be kept."""

    location: str
    document_id: str | None
    texts: list[str] = field(default_factory=list)
    words: list[Span] = field(default_factory=list)
    sentences: list[Span] = field(default_factory=list)
    entities: list[Entity] = field(default_factory=list)
    error: DataError | None = None

    def add_sentence(self, sentence: _Sentence) -> None:
        """Append the text of `sentence` on a new line, with its entity, word and sentence spans.

        Raise DataError past the document size limits.
        """
        offset = self.sentences[-1][1] + 1 if self.sentences else 0
        text, spans = align_tokens(sentence.tokens, sentence.raw_text)
        if (
            offset + len(text) > MAX_DOCUMENT_CHARS
            or len(self.words) + len(spans) > MAX_DOCUMENT_TOKENS
        ):
            raise DataError(
                f"{self.location}: the document exceeds the limit of {MAX_DOCUMENT_CHARS:,} "
                f"characters or {MAX_DOCUMENT_TOKENS:,} tokens. Divide it with -DOCSTART- lines."
            )
        for first, end, label in sentence.spans:
            start_char, end_char = spans[first][0], spans[end - 1][1]
            surface = text[start_char:end_char]
            self.entities.append(Entity(offset + start_char, offset + end_char, label, surface))
        if not is_split_into_characters(sentence.tokens):
            self.words += [(offset + a, offset + b) for a, b in spans] if offset else spans
        self.sentences.append((offset, offset + len(text)))
        self.texts.append(text)

    def build_document(self, is_annotated: bool) -> DocumentOrError:
        """Return the document or its first error. Without `is_annotated`, `entities` is None."""
        return self.error or Document(
            "\n".join(self.texts),
            self.entities if is_annotated else None,
            id=self.document_id,
            words=self.words or None,
            sentences=self.sentences,
            place=self.location,
        )


def is_conll(text: str) -> bool:
    """Return whether `text`, the start of a file, is in a CoNLL format."""
    blocks = list(parse_blocks(enumerate(split_lines(text[:20_000]))))
    rows = [cells for block in blocks for _, cells, _ in block.rows]
    if len(rows) < 2 or (layout := infer_layout(blocks)) is None:
        return False
    if layout.is_tag_first:  # in Portuguese, lines of prose start with "O"
        tags = [cells[0] for cells in rows[:-1] if len(cells) == 2]
        return 10 * len(tags) >= 9 * (len(rows) - 1) and "O" in tags and len(set(tags)) > 1
    # Without an O, this may be prose, such as "Vitamin B-12".
    return layout.is_conllu or any("O" in cells for cells in rows)


def parse_conll(
    lines: Iterable[tuple[int, str | DataError]], path: Path
) -> Iterator[DocumentOrError]:
    """Yield the documents, or their errors, in the numbered `lines` of the CoNLL file `path`.

    Documents start at -DOCSTART- or `# newdoc`. Without such markers, each sentence is a document.
    Raise DataError if no column has tags and the file is not CoNLL-U.
    """
    blocks = parse_blocks(lines)
    sample: list[Block] = []
    row_count = 0
    while row_count < _SAMPLE_ROWS and (block := next(blocks, None)):
        sample.append(block)
        row_count += len(block.rows) + 1
    if (layout := infer_layout(sample)) is None:
        if error := next((block.error for block in sample if block.error), None):
            raise error
        if first_row := next((block.rows[0] for block in sample if block.rows), None):
            raise DataError(
                f"{path}:{first_row[0]}: no column holds tags such as O, B-PER and I-PER. "
                "Put a token and its tag on each line."
            )
        return
    has_documents = any("newdoc" in block.metadata for block in sample)
    is_annotated = layout.tag_column is not None or any(_has_misc_tag(b, layout) for b in sample)

    accumulator = None
    for block in chain(sample, blocks):
        starts_document = "newdoc" in block.metadata
        has_documents |= starts_document
        if accumulator and (starts_document or not (has_documents or block.is_continuation)):
            yield accumulator.build_document(is_annotated)
            accumulator = None
        if not block.rows and not block.error:
            continue
        is_annotated = is_annotated or _has_misc_tag(block, layout)
        accumulator = accumulator or _SentenceAccumulator(
            f"{path}:{block.rows[0][0] if block.rows else 0}",
            block.metadata.get("newdoc") or block.metadata.get("sent_id"),
        )
        accumulator.error = accumulator.error or block.error
        if not accumulator.error:
            try:
                accumulator.add_sentence(_parse_sentence(block, layout, path))
            except DataError as sentence_error:
                accumulator = _SentenceAccumulator(accumulator.location, None, error=sentence_error)
    if accumulator:
        yield accumulator.build_document(is_annotated)


def decode_tags(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """Return the start, exclusive end and label of each entity in `tags`.

    The scheme is IOB1, IOB2, BIOES or BILOU. As in conlleval, an I- tag that continues no entity
    starts one.
    """
    spans: list[tuple[int, int, str]] = []
    open_label = None
    for index, tag in enumerate(tags):
        if tag == "O":
            open_label = None
            continue
        label = tag[2:]
        prefix = "O" if label == "O" else tag[0]  # some converters write B-O
        if prefix in "IMEL" and label == open_label:
            spans[-1] = (spans[-1][0], index + 1, label)
        elif prefix != "O":
            spans.append((index, index + 1, label))
        open_label = label if prefix in "BIM" else None
    return spans


def _has_misc_tag(block: Block, layout: Layout) -> bool:
    """Return whether any row of the sentence `block` has an entity tag in its MISC column."""
    return any(MISC_TAG_PATTERN.search(_get_cell(row, layout.misc_column)) for row in block.rows)


def _get_cell(row: Row, column: int | None) -> str:
    """Return the cell of `row` in `column`, or an empty string if there is none."""
    return row[1][column] if column is not None and column < len(row[1]) else ""


def _parse_sentence(block: Block, layout: Layout, path: Path) -> _Sentence:
    """Return the tokens, labeled token spans and `# text` comment of the CoNLL sentence `block`.

    `layout` gives its columns. Raise DataError, which names `path`, for an invalid row.
    """
    rows = list(map(move_tag_last, block.rows)) if layout.is_tag_first else block.rows
    tag_column = layout.tag_column
    if (
        tag_column is None
        or layout.is_conllu
        or (layout.has_ids and not all(cells[0].isdecimal() for _, cells, _ in rows))
    ):
        return _parse_conllu_sentence(block, layout, path)
    column_count, token_column = layout.column_count, layout.token_column
    tokens, tags = [], []
    for row in rows:
        cells = row[1]
        if len(cells) == column_count > tag_column:
            token, tag = cells[token_column], cells[tag_column]
        else:
            token, tag = split_irregular_row(row, layout, tag_column)
        if not token or (tag != "O" and not TAG_PATTERN.fullmatch(tag)):
            raise _build_row_error(row, path)
        tokens.append(token)
        tags.append(tag)
    spans = decode_tags(tags)
    # As in GermEval, a last column can tag the names inside those names.
    if layout.has_ids and all(
        len(cells) == column_count == tag_column + 2
        and TAG_PATTERN.fullmatch(cells[-1])
        and (cells[-1] == "O" or cells[tag_column] != "O")
        for _, cells, _ in rows
    ):
        spans += decode_tags([cells[-1] for _, cells, _ in rows])
    return _Sentence(tokens, spans, block.metadata.get("text"))


def _parse_conllu_sentence(block: Block, layout: Layout, path: Path) -> _Sentence:
    """Return the tokens, labeled token spans and text of the CoNLL-U sentence `block`.

    A multiword token is split only if its words spell it, and empty nodes are skipped. Raise
    DataError, which names `path`, for an invalid row.
    """
    groups: list[tuple[Row, list[Row]]] = []  # each surface token with its syntactic words
    pending_word_count = 0
    for row in block.rows:
        if not _get_cell(row, layout.token_column):
            raise _build_row_error(row, path)
        if match := layout.has_ids and NON_WORD_ID_PATTERN.fullmatch(row[1][0]):
            if match[2] == "-":
                groups.append((row, []))
                pending_word_count = int(match[3]) - int(match[1]) + 1
        elif pending_word_count > 0:
            groups[-1][1].append(row)
            pending_word_count -= 1
        else:
            groups.append((row, [row]))
    if not groups:
        raise _build_row_error(block.rows[0], path)

    tokens: list[str] = []
    tags: list[str] = []
    token_indices: list[int] = []  # for each tag
    text_parts: list[str] = []
    has_spacing = False
    for surface_row, word_rows in groups:
        surface = surface_row[1][layout.token_column]
        forms = [cells[layout.token_column] for _, cells, _ in word_rows]
        word_tags = [_get_conllu_tag(row, layout, path) for row in word_rows]
        if word_rows != [surface_row] and set(word_tags) <= {"O"}:
            surface_tag = _get_conllu_tag(surface_row, layout, path)
            if surface_tag != "O" or not word_rows:
                forms, word_tags = [surface], [surface_tag]
        # "can't" is its words concatenated. "im" is not "in" + "dem", and stays one token.
        is_divisible = "".join(forms) == surface
        token_indices += (len(tokens) + index * is_divisible for index in range(len(word_tags)))
        tokens += forms if is_divisible else [surface]
        tags += word_tags
        is_attached = "SpaceAfter=No" in _get_cell(surface_row, layout.misc_column)
        has_spacing |= is_attached or (is_divisible and len(forms) > 1)
        text_parts += (surface, "" if is_attached else " ")
    spans = [
        (token_indices[first], token_indices[end - 1] + 1, label)
        for first, end, label in decode_tags(tags)
    ]
    raw_text = block.metadata.get("text")
    if has_spacing and (not raw_text or align_tokens(tokens, raw_text)[0] != raw_text):
        raw_text = "".join(text_parts[:-1])
    return _Sentence(tokens, spans, raw_text)


def _get_conllu_tag(row: Row, layout: Layout, path: Path) -> str:
    """Return the entity tag of `row`, from its column in `layout` or from MISC, or else O."""
    if layout.tag_column is not None:
        tag = _get_cell(row, layout.tag_column)
        if not tag and NON_WORD_ID_PATTERN.fullmatch(row[1][0]):
            return "O"
    else:
        match = MISC_TAG_PATTERN.search(_get_cell(row, layout.misc_column))
        tag = (match[1] or match[2] or "") if match else "O"
    if tag in _UNSPECIFIED:
        return "O"
    if not TAG_PATTERN.fullmatch(tag):
        raise _build_row_error(row, path)
    return tag


def _build_row_error(row: Row, path: Path) -> DataError:
    """Return the error for `row` of the file `path`, which lacks a token or a valid tag."""
    return DataError(
        f"{path}:{row[0]}: expected a token and its tag, and found {' '.join(row[1])!r:.120}. "
        "Tag each token O, or as in B-PER and I-PER."
    )
