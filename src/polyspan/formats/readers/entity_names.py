"""Entities and relation arguments given by their text, as people and language models write them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from polyspan.core.document import Document, Span, validate_relation_arguments
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import DocumentBuilder, RawEntity, RawRelation
from polyspan.formats.jsonl import from_record
from polyspan.formats.mention_pairs import MentionPairSelector
from polyspan.formats.record_fields import RecordFields, validate_list
from polyspan.formats.tokenized_text import has_unspaced_letter
from polyspan.text.words import replace_lone_surrogates, split_words

_NAME_FIELDS = ("text", "name", "entity", "mention", "word", "value", "entity_text", "entity_name")
_LABEL_FIELDS = ("label", "type", "entity_type", "category", "tag", "class")
_HEAD_FIELDS = ("head", "subject", "source", "from")
_TAIL_FIELDS = ("tail", "object", "target", "to")
_RELATION_LABEL_FIELDS = ("label", "relation", "type", "predicate", "relation_type")
_OFFSET_FIELD = re.compile(r"start|begin|^end|offset|^span|^pos(ition)?s?$", re.IGNORECASE)
_ASCII_PUNCTUATION = str.maketrans("‘’“”‐‑–", "''\"\"---")
_HANGUL_SYLLABLE = re.compile("[\uac00-\ud7a3]")


class _ListedEntity(NamedTuple):
    """An item of a record's `entities`."""

    name: str  # normalized
    entity: RawEntity  # its offsets are 0 unless `has_offsets`
    has_offsets: bool


def is_entity_names(record: Mapping[str, Any]) -> bool:
    """Return whether `record` gives an entity, or a relation's argument, by its text."""
    entities, relations = record.get("entities"), record.get("relations")
    if isinstance(entities, dict):
        return all(isinstance(names, list | str | None) for names in entities.values())
    return isinstance(entities, list) and (
        any(map(_is_entity_without_offsets, entities))
        or (isinstance(relations, list) and any(map(_is_relation_by_names, relations)))
    )


def parse_entity_names(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of `record`, whose entities are given by name instead of by offsets.

    Each whole-word occurrence of a name is an entity, and a relation links its arguments' nearest
    occurrences. `text_field` names the text. All other fields are read as in polyspan's record.
    """
    document = from_record({**record, "entities": None, "relations": None}, text_field)
    text, fields = document.text, RecordFields(record)
    items = _pop_entity_list(fields)
    listed = [_parse_entity(index, item, text) for index, item in enumerate(items or ())]
    builder = DocumentBuilder(text, None, None, list(document.unusable))
    mentions = _resolve_mentions(text, listed, builder.unusable)
    if items is not None:
        unique_mentions = {mention.key: mention for group in mentions for mention in group}
        builder.entities = sorted(unique_mentions.values(), key=lambda m: (m.start, -m.end))
    if (relation_items := fields.pop_optional("relations", list)) is not None:
        builder.relations = list(_parse_relations(relation_items, text, listed, mentions))
    annotated = builder.build_document()
    return replace(
        document,
        entities=annotated.entities,
        relations=annotated.relations,
        unusable=annotated.unusable,
    )


def _is_entity_without_offsets(item: object) -> bool:
    """Return whether `item` is `[name, label]`, or an object with a name and no offset field."""
    if isinstance(item, dict):
        return (
            item.get("start") is None  # a fast path for polyspan's own records
            and any(isinstance(item.get(name), str) for name in _NAME_FIELDS)
            and not any(
                value is not None and _OFFSET_FIELD.search(name) for name, value in item.items()
            )
        )
    return isinstance(item, list) and list(map(type, item)) == [str, str]


def _is_relation_by_names(item: object) -> bool:
    """Return whether `item` is three strings, or an object whose head is a string or an object."""
    if isinstance(item, dict):
        for name in _HEAD_FIELDS:
            if (head := item.get(name)) is not None:
                return isinstance(head, str | dict)
    return isinstance(item, list) and list(map(type, item)) == [str, str, str]


def _find_field(fields: RecordFields, names: tuple[str, ...]) -> str:
    """Return the first of `names` that has a value in `fields`, or else the first of `names`."""
    return next((name for name in names if fields.remaining.get(name) is not None), names[0])


def _pop_entity_list(fields: RecordFields) -> list[Any] | None:
    """Remove and return the field "entities" of `fields` as a list, or None if it is absent.

    An object is converted to `[name, label]` pairs. It is read as `{label: name or [names]}`, or as
    `{name: label}` if more of its keys than values occur in the record's string fields.
    """
    if not isinstance(mapping := fields.remaining.get("entities"), dict):
        items: list[Any] | None = fields.pop_optional("entities", list)
        return items
    text = "\n".join(value for value in fields.remaining.values() if isinstance(value, str))
    pairs = [(key, value) for key, value in mapping.items() if isinstance(value, str)]
    are_keys_names = sum((key in text) - (value in text) for key, value in pairs) > 0
    return [
        [key, name] if are_keys_names else [name, key]
        for key, names in mapping.items()
        for name in (names if isinstance(names, list) else [names] if names else [])
    ]


def _parse_entity(index: int, item: object, text: str) -> _ListedEntity:
    """Parse `item`, an object or `[name, label]`, as an entity with the key `index`.

    Return its normalized name, the entity, and whether it has offsets. Without a name, its span of
    `text` is the name.
    """
    if isinstance(item, list) and len(item) == 2:
        item = dict(zip(("text", "label"), item, strict=True))
    fields = RecordFields(validate_list([item], "entities", dict)[0], "an entity")
    has_offsets = not _is_entity_without_offsets(item)
    label = fields.pop_required(_find_field(fields, _LABEL_FIELDS), str).strip()
    name = fields.pop_optional(_find_field(fields, _NAME_FIELDS), str)
    score = fields.pop_optional("score", int | float)
    start, end = (fields.pop_required(e, int) if has_offsets else 0 for e in ("start", "end"))
    extra = {key: value for key, value in fields.remaining.items() if value is not None}
    entity = RawEntity(index, start, end, label, name, score, extra)
    return _ListedEntity(_normalize_name(name or text[start:end]), entity, has_offsets)


def _resolve_mentions(
    text: str, listed: list[_ListedEntity], unusable: list[Unusable]
) -> list[list[RawEntity]]:
    """Return, for each of `listed`, an entity at each occurrence of its name in `text`.

    One that has offsets keeps them. Absent and ambiguous names are appended to `unusable`. A name
    that is listed with several labels takes them in order if it is listed once for each occurrence,
    and takes them all if it occurs once. Otherwise it is ambiguous.
    """
    mentions = [[item.entity] if item.has_offsets else [] for item in listed]
    indices_by_name = defaultdict(list)
    for index, item in enumerate(listed):
        if not item.has_offsets:
            indices_by_name[item.name].append(index)
    given_spans = {(item.entity.start, item.entity.end) for item in listed if item.has_offsets}
    occurrences = _find_occurrences(text, indices_by_name, given_spans)
    for name, indices in indices_by_name.items():
        spans = occurrences[name]
        entities_by_label = {listed[i].entity.label: listed[i].entity for i in reversed(indices)}
        if len(entities_by_label) > 1 and len(spans) == len(indices):
            for index, span in zip(indices, spans, strict=True):
                mentions[index] = [_copy_entity_to_span(listed[index].entity, span)]
        elif len(entities_by_label) > 1 and len(spans) > 1:
            labels = " or ".join(sorted(entities_by_label))
            cause, label = "named with several labels", listed[indices[0]].entity.label
            unusable += (
                Unusable("entity", cause, label, "", f"{name}: {labels}", s) for s in spans
            )
        else:
            groups = {
                label: [_copy_entity_to_span(entity, span) for span in spans]
                for label, entity in entities_by_label.items()
            }
            for index in indices:
                mentions[index] = groups[listed[index].entity.label]
            if not spans:
                unusable += (
                    Unusable("entity", "named but not in the text", label, detail=name)
                    for label in groups
                )
    return mentions


def _copy_entity_to_span(entity: RawEntity, span: Span) -> RawEntity:
    """Return a copy of `entity` at `span`, with the key (`span`, label) and no stored text."""
    return replace(entity, key=(span, entity.label), start=span[0], end=span[1], stored_text=None)


def _find_occurrences(
    text: str, names: Collection[str], given_spans: Collection[Span]
) -> dict[str, list[Span]]:
    """Return the spans of the whole-word occurrences in `text` of each of the normalized `names`.

    An occurrence inside a longer name, or inside one of `given_spans`, counts only for a name that
    has no other.
    """
    occurrences: dict[str, list[Span]] = {name: [] for name in names}
    normalized_text, starts, ends = _normalize_words(text)
    lengths_by_prefix = defaultdict(set)
    for name in filter(None, names):
        lengths_by_prefix[name[:2]].add(len(name))
    for offset, start in starts.items():
        for prefix in {normalized_text[offset], normalized_text[offset : offset + 2]}:
            for length in lengths_by_prefix.get(prefix, ()):
                end = ends.get(offset + length)
                if end and (name := normalized_text[offset : offset + length]) in occurrences:
                    occurrences[name].append((start, end))
    for name, spans in occurrences.items():
        # A dictionary decides the words of an unspaced script, and Korean attaches many endings.
        if not spans and (has_unspaced_letter(name) or _HANGUL_SYLLABLE.match(name[-1:])):
            prefix = "" if has_unspaced_letter(name) else r"(?<!\w)"
            spans += (match.span() for match in re.finditer(prefix + re.escape(name), text))

    all_spans = {span for spans in occurrences.values() for span in spans}.union(given_spans)
    outermost_spans, covered_end = set(), 0
    for start, end in sorted(all_spans, key=lambda span: (span[0], -span[1])):
        if end > covered_end:
            outermost_spans.add((start, end))
            covered_end = end
    outermost_spans.difference_update(given_spans)
    return {
        name: [span for span in spans if span in outermost_spans] or spans
        for name, spans in occurrences.items()
    }


def _normalize_name(name: str) -> str:
    """Return `name` in NFC, with ASCII quotes and hyphens, and with its case unchanged.

    Whitespace becomes one space between words of a spaced script, and is removed elsewhere.
    """
    return _normalize_words(name)[0]


def _normalize_words(text: str) -> tuple[str, dict[int, int], dict[int, int]]:
    """Return `text` normalized, and the offsets in `text` of its word starts and of its word ends.

    Both maps are keyed by offsets in the normalized text. That is in NFC, has ASCII quotes and
    hyphens, and has one space for any whitespace between two words of a spaced script.
    """
    parts: list[str] = []
    starts, ends = {}, {}
    length = previous_end = 0
    for start, end in split_words(replace_lone_surrogates(text)):
        word = unicodedata.normalize("NFC", text[start:end]).translate(_ASCII_PUNCTUATION)
        if parts and start > previous_end and _is_spaced_word(parts[-1]) and _is_spaced_word(word):
            parts.append(" ")
            length += 1
        starts[length] = start
        parts.append(word)
        length += len(word)
        ends[length] = previous_end = end
    return "".join(parts), starts, ends


def _is_spaced_word(word: str) -> bool:
    """Return whether `word` starts with a digit, or a letter of a script that uses spaces."""
    return word[0].isalnum() and not has_unspaced_letter(word[0])


def _parse_relations(
    items: Iterable[Any], text: str, listed: list[_ListedEntity], mentions: list[list[RawEntity]]
) -> Iterator[RawRelation]:
    """Yield each JSON relation in `items`, between its arguments' nearest occurrences in `text`.

    `mentions[i]` are the occurrences of the entity `listed[i]`. An argument is an index into
    `listed`, an entity's `id`, its name, or an object with its name.
    """
    mentions_by_name: defaultdict[str, list[RawEntity]] = defaultdict(list)
    for item, group in {id(g): (i, g) for i, g in zip(listed, mentions, strict=True)}.values():
        mentions_by_name[item.name] += group
    for group in mentions_by_name.values():
        group.sort(key=lambda mention: mention.start)
    mentions_by_id = {
        str(item.entity.extra["id"]): group
        for item, group in zip(listed, mentions, strict=True)
        if "id" in item.entity.extra
    }

    def find_mentions(argument: str | int, label: str, is_id: bool) -> list[RawEntity]:
        """Return the occurrences of the entity `argument`: an ID if `is_id`, an index or a name.

        Raise DataError, which names the relation `label`, for an index out of range.
        """
        if is_id:
            return mentions_by_id[str(argument)]
        if isinstance(argument, int):
            validate_relation_arguments(argument, argument, label, len(mentions))
            return mentions[argument]
        return mentions_by_name[_normalize_name(argument)]

    selector = MentionPairSelector(text)
    for relation_item in items:
        fields = _get_relation_fields(relation_item)
        head, tail = (_pop_argument(fields, names) for names in (_HEAD_FIELDS, _TAIL_FIELDS))
        label = fields.pop_required(_find_field(fields, _RELATION_LABEL_FIELDS), str).strip()
        are_ids = {str(head), str(tail)} <= mentions_by_id.keys()
        pair = selector.select_pair(
            find_mentions(head, label, are_ids), find_mentions(tail, label, are_ids)
        )
        # No entity has a string as its key, so `DocumentBuilder` reports such a relation.
        head_key, tail_key = (pair[0].key, pair[1].key) if pair else (str(head), str(tail))
        score = fields.pop_optional("score", int | float)
        yield RawRelation(head_key, tail_key, label, score, fields.remaining)


def _get_relation_fields(item: object) -> RecordFields:
    """Return the fields of `item`, an object or `[head, label, tail]`, or raise DataError."""
    if isinstance(item, list) and list(map(type, item)) == [str, str, str]:
        item = dict(zip(("head", "label", "tail"), item, strict=True))
    if not isinstance(item, dict):
        raise DataError(
            f"'relations' holds {item!r:.60}. Give an object with 'head', 'tail' and 'label', or "
            "[head, label, tail]."
        )
    return RecordFields(item, "a relation")


def _pop_argument(fields: RecordFields, names: tuple[str, ...]) -> str | int:
    """Remove and return a relation's head or tail, from the first of `names` that `fields` has.

    It is an entity's name, ID or index. For a nested object, its name is returned.
    """
    name = _find_field(fields, names)
    if isinstance(fields.remaining.get(name), dict):
        fields = RecordFields(fields.remaining.pop(name), f"a relation's {name}")
        name = _find_field(fields, _NAME_FIELDS)
    argument: str | int = fields.pop_required(name, str | int)
    return argument
