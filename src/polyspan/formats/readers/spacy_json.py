"""spaCy's JSON: `Doc.to_json`, the v2 training format, and `[text, annotations]` pairs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from polyspan.core.document import Document, Span
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import DocumentBuilder, RawEntity
from polyspan.formats.readers.huggingface import decode_tag_field
from polyspan.formats.record_fields import (
    RecordFields,
    get_first_item,
    has_polyspan_annotations,
    parse_labeled_row,
    validate_list,
)
from polyspan.formats.tokenized_text import align_tokens

_MISSING_TAGS = ("-", "", None)  # spaCy's tags for a token that nobody annotated


def is_spacy_json(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is a serialized `Doc` with spans, or a v2 training document."""
    if has_polyspan_annotations(record):
        return False
    if "text" not in record:
        paragraph = get_first_item(record, "paragraphs")
        return isinstance(paragraph, dict) and "sentences" in paragraph
    span_lists = list(groups.values()) if isinstance(groups := record.get("spans"), dict) else []
    span_lists += [record["ents"]] if "ents" in record else []
    return bool(span_lists) and all(
        isinstance(spans, list) and all(map(_is_span, spans[:1])) for spans in span_lists
    )


def convert_example_pair(value: object) -> dict[str, Any] | None:
    """Return spaCy's `[text, annotations]` pair `value` as one record, or None if it is no pair.

    "entities" becomes "ents" or, if it holds tags for "words", these become "ner_tags" and
    "tokens".
    """
    if not isinstance(value, list) or list(map(type, value)) != [str, dict]:
        return None
    record = {**value[1], "text": value[0]}
    if "words" in record and isinstance(get_first_item(record, "entities"), str):
        record["tokens"], record["ner_tags"] = record.pop("words"), record.pop("entities")
    elif "entities" in record:
        record["ents"] = record.pop("entities")
    return record


def parse_spacy_json(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of `record`, whose text is in `text_field` or in its paragraphs."""
    fields = RecordFields(record)
    if "paragraphs" in record and (text_field or "text") not in record:
        return _parse_training_document(fields)
    text = fields.pop_text(text_field)
    has_groups = isinstance(record.get("spans"), dict)
    span_lists = list(fields.remaining.pop("spans").values()) if has_groups else []
    if (ents := fields.pop_optional("ents", list)) is not None:
        span_lists.insert(0, ents)
    entities = map(_parse_span, chain.from_iterable(validate_list(span_lists, "spans", list)))
    unique_entities = {(entity.start, entity.end, entity.label): entity for entity in entities}
    has_sentences = isinstance(get_first_item(record, "sents"), dict)
    sentences = [
        (sentence.pop_required("start", int), sentence.pop_required("end", int))
        for sentence in (has_sentences and fields.pop_objects("sents", "a sentence")) or ()
    ]
    if isinstance(get_first_item(record, "tokens"), dict):
        del fields.remaining["tokens"]  # the tokenizer's output, and no annotator's decision
    builder = DocumentBuilder(text, list(unique_entities.values()) if span_lists else None, None)
    return builder.build_document(
        id=fields.pop_optional("id", str | int),
        language=fields.pop_optional("language", str),
        sentences=[(start, end) for start, end in sentences if start < end] or None,
        extra=fields.get_extra_fields(),
    )


def _is_span(span: object) -> bool:
    """Return whether `span` is an object with start, end and label, or starts with two integers."""
    if isinstance(span, dict):
        return {"start", "end", "label"} <= span.keys()
    return isinstance(span, list) and list(map(type, span[:2])) == [int, int]


def _parse_span(span: object) -> RawEntity:
    """Return `span`, an object or `[start, end, label]`, as an entity, or raise DataError."""
    if not isinstance(span, dict):
        return RawEntity(None, *parse_labeled_row(span, "entities", 2, "offsets"))
    fields = RecordFields(span, "an entity")
    return RawEntity(
        None,
        fields.pop_required("start", int),
        fields.pop_required("end", int),
        fields.pop_required("label", str),
        fields.pop_optional("text", str),
        extra={name: value for name, value in fields.remaining.items() if value != ""},
    )


def _parse_training_document(fields: RecordFields) -> Document:
    """Parse a document of the v2 training format. Its paragraphs are joined by blank lines."""
    texts: list[str] = []
    sentences: list[Span] = []
    entities: list[RawEntity] = []
    unusable: list[Unusable] = []
    offset, is_annotated, is_partial = 0, False, False
    for paragraph_fields in fields.pop_objects("paragraphs", "a paragraph") or ():
        paragraph = _parse_paragraph(paragraph_fields)
        sentences += ((offset + start, offset + end) for start, end in paragraph.sentences or ())
        entities += (
            RawEntity(None, offset + entity.start, offset + entity.end, entity.label)
            for entity in paragraph.entities or ()
        )
        unusable += (replace(annotation, span=None) for annotation in paragraph.unusable)
        is_annotated |= paragraph.entities is not None
        is_partial |= paragraph.entities is None or paragraph.covers is not None
        texts.append(paragraph.text)
        offset += len(paragraph.text) + 2
    builder = DocumentBuilder(
        "\n\n".join(texts), entities if is_annotated else None, None, unusable
    )
    return builder.build_document(
        id=fields.pop_optional("id", str | int),
        sentences=sentences or None,
        covers=frozenset() if is_annotated and is_partial else None,
        extra=fields.get_extra_fields(),
    )


def _parse_paragraph(fields: RecordFields) -> Document:
    """Return a paragraph of spaCy's v2 training format as a document, with its entities.

    Its `covers` is empty if only some of its tokens are annotated.
    """
    sentences = [
        sentence.pop_objects("tokens", "a token") or []
        for sentence in fields.pop_objects("sentences", "a sentence") or ()
    ]
    tokens = list(chain.from_iterable(sentences))
    forms = [token.pop_required("orth", str) for token in tokens]
    tags = [token.pop_optional("ner", str) for token in tokens]
    raw_text = fields.pop_optional("raw", str)
    if not raw_text and any("space" in token.remaining for token in tokens):
        raw_text = "".join(
            form + " " * bool(token.remaining.get("space"))
            for form, token in zip(forms, tokens, strict=True)
        )
    text, spans = align_tokens(forms, raw_text) if tokens else (raw_text or "", [])

    missing_count = sum(tag in _MISSING_TAGS for tag in tags)
    entities: list[RawEntity] | None = None
    if missing_count < len(tags):
        complete_tags = ["O" if tag in _MISSING_TAGS else tag for tag in tags]
        entities = [
            RawEntity(None, spans[first][0], spans[end - 1][1], label)
            for first, end, label in decode_tag_field(complete_tags, "ner", len(tags))
        ]
    elif rows := fields.pop_optional("entities", list):
        entities, missing_count = list(map(_parse_span, rows)), 0

    sentence_spans, first = [], 0
    for sentence in filter(None, sentences):
        sentence_spans.append((spans[first][0], spans[first + len(sentence) - 1][1]))
        first += len(sentence)
    return DocumentBuilder(text, entities, None).build_document(
        sentences=[(start, end) for start, end in sentence_spans if start < end],
        covers=frozenset() if missing_count else None,
    )
