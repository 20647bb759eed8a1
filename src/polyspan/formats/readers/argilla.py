"""Argilla's exports: span questions, nested or flattened, and v1's token classification."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, NamedTuple

from polyspan.core.document import Document
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import DocumentBuilder, RawEntity
from polyspan.formats.readers.annotator_versions import select_majority_version
from polyspan.formats.record_fields import RecordFields, has_polyspan_annotations, validate_list

_RESPONSES_SUFFIX = ".responses"
_UNSUBMITTED_STATUSES = ("draft", "discarded", "Discarded")


class _Response(NamedTuple):
    """One user's answer to one question."""

    question: str
    user: str
    status: object
    value: Any


def is_argilla(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is an Argilla record, and not one that polyspan has annotated."""
    if has_polyspan_annotations(record):
        return False
    return (
        _is_nested(record)
        or _is_token_classification(record)
        or any(_has_span_answers(value) for value in record.values())
        or any(
            name.endswith(_RESPONSES_SUFFIX)
            and isinstance(values, list)
            and any(_get_spans(value) is not None for value in values)
            for name, values in record.items()
        )
    )


def parse_argilla(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of `record`, with the spans on which most submitted responses agree.

    `text_field` names the annotated field. Suggestions are model output, and are not read.
    """
    fields = RecordFields(record)
    text = _pop_text(fields, text_field) if _is_nested(record) else fields.pop_text(text_field)
    spans_by_user: dict[str, list[Any]] = {}
    unusable = []
    for response in _pop_responses(fields):
        if response.value is None:
            continue
        if (spans := _get_spans(response.value)) is None:
            cause = "responses that are not spans"
        elif response.status in _UNSUBMITTED_STATUSES:
            cause = "responses that were not submitted"
        else:
            spans_by_user.setdefault(response.user, []).extend(spans)
            continue
        unusable.append(Unusable("other", cause, response.question, detail=str(response.value)))
    unusable += (
        Unusable("other", "suggestions", detail=str(fields.remaining.pop(name)))
        for name in list(fields.remaining)
        if (name in ("suggestions", "prediction") or name.endswith(".suggestion"))
        and fields.remaining[name]
    )
    versions = [
        DocumentBuilder(text, list(map(_parse_span, spans)), None).build_document()
        for spans in spans_by_user.values()
    ]
    document = select_majority_version(versions) if versions else Document(text)
    return replace(
        document,
        unusable=[*document.unusable, *unusable],
        id=fields.pop_optional("id", str | int),
        language=fields.pop_optional("language", str),
        extra=fields.get_extra_fields(),
    )


def _is_nested(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has a "fields" object, responses or suggestions, and no "text"."""
    return (
        "text" not in record
        and isinstance(record.get("fields"), dict)
        and not {"responses", "suggestions"}.isdisjoint(record)
    )


def _is_token_classification(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has the keys of Argilla v1's token classification records."""
    return {"tokens", "annotation", "annotation_agent"} <= record.keys()


def _has_span_answers(value: object) -> bool:
    """Return whether `value` is a list of Argilla v1 responses, the first of which has spans.

    A response is an object with "user_id", "status" and "value".
    """
    match value:
        case [{"user_id": _, "status": _, "value": answer}, *_]:
            return _get_spans(answer) is not None
    return False


def _pop_text(fields: RecordFields, text_field: str | None) -> str:
    """Remove and return `text_field`, or the only string, from the record's `fields` object."""
    content = RecordFields(fields.pop_required("fields", dict), "the record's 'fields'")
    names = [name for name, value in content.remaining.items() if isinstance(value, str)]
    text = content.pop_text(text_field or (names[0] if len(names) == 1 else None))
    if content.remaining:
        fields.remaining["fields"] = content.remaining
    return text


def _pop_responses(fields: RecordFields) -> Iterator[_Response]:
    """Remove and yield the responses in `fields`, in each of the layouts that Argilla writes."""
    if _is_token_classification(fields.remaining):
        del fields.remaining["tokens"]
        status = fields.remaining.get("status")
        yield _Response("annotation", "", status, fields.remaining.pop("annotation"))
    if isinstance(fields.remaining.get("responses"), list):  # v1 groups them by user
        for index, response in enumerate(fields.pop_objects("responses", "a response") or ()):
            status = response.remaining.get("status")
            for question, answer in (response.pop_optional("values", dict) or {}).items():
                value = answer.get("value") if isinstance(answer, dict) else answer
                yield _Response(question, str(index), status, value)
    by_question = RecordFields(fields.pop_optional("responses", dict) or {}, "'responses'")
    for name in [name for name, value in fields.remaining.items() if _has_span_answers(value)]:
        by_question.remaining[name] = fields.remaining.pop(name)
    for question in list(by_question.remaining):
        for index, answer in enumerate(by_question.pop_optional_list(question, dict) or ()):
            user = str(answer.get("user_id") or index)
            yield _Response(question, user, answer.get("status"), answer.get("value"))
    for name in [name for name in fields.remaining if name.endswith(_RESPONSES_SUFFIX)]:
        values = fields.pop_optional(name, list) or []
        users = chain(fields.pop_optional(f"{name}.users", list) or (), range(len(values)))
        statuses = chain(fields.pop_optional(f"{name}.status", list) or (), repeat(None))
        for value, user_id, status in zip(values, users, statuses, strict=False):
            yield _Response(name.removesuffix(_RESPONSES_SUFFIX), str(user_id), status, value)


def _get_spans(value: object) -> list[Any] | None:
    """Return the spans in the response `value`, or None if it answers another type of question."""
    match value:
        case [] | [{"start": _}, *_] | [[str(), int(), int(), *_], *_]:
            return list(value)
        case {"start": list(starts), "end": list(ends), "label": list(labels)}:
            # `datasets` stores a `Sequence` of objects as an object of lists.
            return [list(span) for span in zip(labels, starts, ends, strict=False)]
    return None


def _parse_span(span: object) -> RawEntity:
    """Return `span`, an object or `[label, start, end]`, as an entity, or raise DataError."""
    if isinstance(span, list):
        span = dict(zip(("label", "start", "end"), span, strict=False))
    fields = RecordFields(validate_list([span], "value", dict)[0], "a span")
    return RawEntity(
        None,
        fields.pop_required("start", int),
        fields.pop_required("end", int),
        fields.pop_required("label", str),
        fields.pop_optional("text", str),
    )
