"""spaCy's DocBin: `doc.ents`, span groups, and relations as spaCy's tutorial stores them."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from polyspan.core.document import Document
from polyspan.core.errors import DataError, require_extra, summarize_error
from polyspan.formats.document_builder import (
    DocumentBuilder,
    DocumentOrError,
    RawEntity,
    RawRelation,
    try_build_document,
)
from polyspan.formats.input_stream import InputStream

MAX_DECOMPRESSED_BYTES = 1_000_000_000  # reading takes about twice this in memory

_CHUNK_BYTES = 1 << 14  # zlib expands a chunk about 1,000 times at most
_RELATIONS_KEY = ("._.", "rel", None, None)  # of `doc._.rel` in `doc.user_data`


def read_docbin(source: InputStream) -> Iterator[DocumentOrError]:
    """Yield a document, or its error, for each `Doc` in `source`, a serialized spaCy DocBin."""
    require_extra("spacy", "spacy")
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    data = source.read_bytes(MAX_DECOMPRESSED_BYTES // 4)
    try:
        _validate_decompressed_size(data, source.path)
        docs = DocBin(store_user_data=True).from_bytes(data).get_docs(Vocab())
        for document_number, doc in enumerate(docs, start=1):
            yield try_build_document(
                f"{source.path} (document {document_number})", _convert_doc, doc
            )
    except DataError:
        raise
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise DataError(
            f"{source.path}: this is not a DocBin ({summarize_error(error):.80}). Save it with "
            "DocBin.to_disk."
        ) from None


def _validate_decompressed_size(data: bytes, path: Path) -> None:
    """Raise DataError if `data`, read from `path`, is too large for spaCy to decompress at once."""
    decompressor, size = zlib.decompressobj(), 0
    for offset in range(0, len(data), _CHUNK_BYTES):
        size += len(decompressor.decompress(data[offset : offset + _CHUNK_BYTES]))
        if size > MAX_DECOMPRESSED_BYTES:
            raise DataError(
                f"{path}: the DocBin has more than {MAX_DECOMPRESSED_BYTES:,} bytes when "
                "decompressed, which is the limit. Save its documents as several files."
            )
        if decompressor.eof:
            return


def _convert_doc(doc: Any) -> Document:
    """Return spaCy's `doc` as a document, with its `ents` and span groups as entities.

    Its relations are those in `doc._.rel` that have a score of at least 0.5.
    """
    spans = [*doc.ents, *(span for group in doc.spans.values() for span in group)]
    entities = {
        (span.start, span.end, span.label_): RawEntity(
            span.start, span.start_char, span.end_char, span.label_
        )
        for span in spans
    }
    scores = doc.user_data.get(_RELATIONS_KEY)
    relations = [
        RawRelation(head, tail, label)
        for (head, tail), labels in (scores or {}).items()
        for label, score in labels.items()
        if score >= 0.5
    ]
    has_tags = doc.has_annotation("ENT_IOB")
    is_partial = has_tags and not doc.has_annotation("ENT_IOB", require_complete=True)
    is_annotated = has_tags or bool(doc.spans)
    return DocumentBuilder(
        doc.text,
        list(entities.values()) if is_annotated else None,
        relations if is_annotated or scores is not None else None,
    ).build_document(
        sentences=[(s.start_char, s.end_char) for s in doc.sents if s.start_char < s.end_char]
        if doc.has_annotation("SENT_START", require_complete=True) and len(doc) > 1
        else None,
        covers=frozenset(relation.label for relation in relations) if is_partial else None,
    )
