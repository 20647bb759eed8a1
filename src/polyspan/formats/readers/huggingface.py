"""Token classification datasets as Hugging Face stores them: tokens, and one tag per token."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.document_builder import UNTYPED_LABEL
from polyspan.formats.readers.conll import decode_tags
from polyspan.formats.readers.conll_layout import TAG_PATTERN
from polyspan.formats.record_fields import RecordFields, has_polyspan_annotations
from polyspan.formats.tokenized_text import pop_tokenized_text

_TOKEN_FIELDS = ("tokens", "words", "token", "word", "sentence", "text")
_NER_TAG_FIELDS = (
    "ner_tags", "ner_tag", "ner_labels", "ner", "bio_tags", "iob_tags", "bio_labels", "entity_tags",
)  # fmt: skip
# These may hold parts of speech or topics instead, so their content decides.
_GENERIC_TAG_FIELDS = ("tags", "labels", "label", "tag")
_OTHER_TAG_SPELLING = re.compile(r"([BIES])_(.+)|(.+)[-_]([BI])")


def is_huggingface(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has tokens and entity tags, and no other annotation."""
    is_spert = "relations" in record or "orig_id" in record
    return not is_spert and _find_tag_field(record, has_tag_names=False) is not None


def parse_huggingface(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of `record`. Its text is `text_field` if the tokens spell that."""
    fields = RecordFields(record)
    token_field = _find_token_field(record) or "tokens"
    tag_field = _find_tag_field(record, has_tag_names=True) or "ner_tags"
    tokens = fields.pop_required_list(token_field, str)
    spans = decode_tag_field(fields.pop_required(tag_field, list), tag_field, len(tokens))
    tokenized = pop_tokenized_text(fields, tokens, text_field)
    document = tokenized.build_document(
        [tokenized.build_entity(index, *span) for index, span in enumerate(spans)],
        None,
        id=fields.pop_optional("id", str | int),
        language=fields.pop_optional("language", str),
        extra=fields.get_extra_fields(),
    )
    # A record with its original text may hold a paragraph, which is then segmented as usual.
    has_text = document.text == record.get(text_field or "text")
    return replace(document, sentences=None) if has_text else document


def decode_tag_field(
    tags: Sequence[Any], field_name: str, token_count: int
) -> list[tuple[int, int, str]]:
    """Return the token spans that `tags`, the value of `field_name`, mark on `token_count` tokens.

    Raise DataError for integer tags: their numbering differs between datasets.
    """
    if tags and all(map(_is_integer_tag, tags)):
        raise DataError(
            f"{field_name!r} holds integers, {tags!r:.40}, and the file does not name them. List "
            "the dataset's tags in order, as in --tag-names O,B-PER,I-PER (tag_names in Python). "
            "To read only a 'text' field, give --from jsonl."
        )
    if len(tags) == token_count and all(isinstance(tag, str) for tag in tags):
        normalized_tags = _normalize_tags(tags) if field_name in _NER_TAG_FIELDS else tags
        if all(map(TAG_PATTERN.fullmatch, normalized_tags)):
            return decode_tags(normalized_tags)
    raise DataError(
        f"{field_name!r} is {tags!r:.60}, for {token_count} tokens. Give each token one tag, such "
        "as O or B-PER."
    )


def name_integer_tags(record: dict[str, Any], tag_names: Sequence[str]) -> dict[str, Any]:
    """Return `record` with each integer entity tag replaced by its item of `tag_names`."""
    field_name = _find_tag_field(record, has_tag_names=True)
    if field_name is None or not all(map(_is_integer_tag, record[field_name])):
        return record
    names = _normalize_tags(tag_names)
    indices = list(map(int, record[field_name]))
    for index in indices:
        if not 0 <= index < len(names):
            raise DataError(
                f"{field_name!r} has the tag {index}, but the tag names cover 0 to "
                f"{len(names) - 1}. List every tag of the dataset with --tag-names."
            )
    return {**record, field_name: [names[index] for index in indices]}


def parse_tag_names(metadata: Mapping[bytes, bytes] | None) -> list[str] | None:
    """Return the entity tags that `datasets` lists in the Arrow schema's `metadata`, if any."""
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        name = next(name for name in _NER_TAG_FIELDS + _GENERIC_TAG_FIELDS if name in features)
        # A `Sequence` or `List` feature is an object, and a Python list of features is an array.
        feature = features[name]
        names = (feature[0] if isinstance(feature, list) else feature["feature"])["names"]
        is_entity_tag_set = name in _NER_TAG_FIELDS or "O" in names
        return list(map(str, names)) if is_entity_tag_set else None
    except LookupError, StopIteration, TypeError, ValueError:
        return None


def _find_token_field(record: Mapping[str, Any]) -> str | None:
    """Return the first usual token field name, such as "tokens", that has a list of strings.

    Return None if `record` has none.
    """
    for name in _TOKEN_FIELDS:
        tokens = record.get(name)
        if isinstance(tokens, list) and (not tokens or isinstance(tokens[0], str)):
            return name
    return None


def _find_tag_field(record: Mapping[str, Any], has_tag_names: bool) -> str | None:
    """Return the name of the field of `record` that holds an entity tag per token, or None.

    If `record` has a text, integers in a field such as "labels" are tags only with `has_tag_names`.
    """
    token_field = _find_token_field(record)
    has_text = isinstance(record.get("text"), str)
    if not token_field or "entities" in record or (has_text and has_polyspan_annotations(record)):
        return None
    tokens = record[token_field]
    accepts_integers = has_tag_names or not has_text
    for name in _NER_TAG_FIELDS + _GENERIC_TAG_FIELDS:
        tags = record.get(name)
        if not isinstance(tags, list) or any(isinstance(tag, list | dict) for tag in tags):
            continue
        is_aligned = len(tags) == len(tokens)
        if name in _NER_TAG_FIELDS and (is_aligned or (tags and not has_text)):
            return name
        if tags and all(isinstance(tag, str) and TAG_PATTERN.fullmatch(tag) for tag in tags):
            # A list of topics, such as ["E-commerce"], has neither this length nor an O.
            if is_aligned or "O" in tags:
                return name
        elif accepts_integers and is_aligned and all(map(_is_integer_tag, tags)):
            return name
    return None


def _is_integer_tag(tag: object) -> bool:
    """Return whether `tag` is an integer, also as pandas (`3.0`) or a CSV file (`"3"`) has it."""
    if isinstance(tag, str):
        return tag.isdecimal() and len(tag) < 10
    return type(tag) is int or (isinstance(tag, float) and tag.is_integer())


def _normalize_tags(tags: Sequence[str]) -> list[str]:
    """Return `tags` as in `B-PER`, from `B_PER`, `PER-B`, a bare `B`, or the IO scheme's `PER`."""
    if any(tag != "O" and TAG_PATTERN.fullmatch(tag) for tag in tags):
        return list(tags)
    return list(map(_convert_tag_to_iob, tags))


def _convert_tag_to_iob(tag: str) -> str:
    """Return `tag` as O, or as a prefix and a label.

    `B_PER` and `PER-B` give `B-PER`, `B` gives `B-ENTITY`, `PER` gives `I-PER`, and `o` and `0`
    give `O`.
    """
    if tag in ("O", "o", "0"):
        return "O"
    if tag in ("B", "I", "E", "S"):
        return f"{tag}-{UNTYPED_LABEL}"
    if match := _OTHER_TAG_SPELLING.fullmatch(tag):
        return f"{match[1] or match[4]}-{match[2] or match[3]}"
    return f"I-{tag}"
