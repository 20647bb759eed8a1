"""Label Studio's JSON tasks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import (
    UNLABELED_RELATION,
    DocumentBuilder,
    RawEntity,
    RawRelation,
)
from polyspan.formats.jsonl import format_json
from polyspan.formats.record_fields import RecordFields, validate_list

_HEADS_BY_DIRECTION = {"right": [0], "left": [1], "bi": [0, 1]}  # the indices of the head arguments
_FILE_REFERENCE = re.compile(r"(/data/|/tasks/\d+/|upload/\d+/|(s3|gs|azure-blob)://)[^\n]+")
_URL = re.compile(r"https?://\S+")
_PROJECT_TYPES = {  # by a key of a result's value that only such a project writes
    "x": "an image",
    "points": "an image",
    "rle": "an image",
    "hypertextlabels": "HyperText (HTML)",
    "paragraphlabels": "Paragraphs (dialogue)",
    "startOffset": "HyperText (HTML) or Paragraphs (dialogue)",
    "timeserieslabels": "a time series",
    "channel": "audio",
    "sequence": "video",
    "ranges": "video",
}


def is_label_studio(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is a Label Studio task, in the full or the JSON-MIN export."""
    return is_json_min(record) or ("text" not in record and isinstance(record.get("data"), dict))


def is_json_min(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is from the JSON-MIN export, which omits relations."""
    return {"annotation_id", "annotator", "lead_time"} <= record.keys()


def parse_label_studio(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of the task `record`, with its ground truth or latest annotation.

    `text_field` is the key of the text in the task's `data`. By default it is inferred.
    """
    if is_json_min(record):
        raise DataError(
            "this is Label Studio's JSON-MIN export, which leaves out relations. Export as JSON."
        )
    task = RecordFields(record, "the task")
    data = RecordFields(task.pop_required("data", dict), "the task's data")
    versions = _pop_versions(task)
    results = (versions[-1].pop_objects("result", "a result") or []) if versions else []
    _validate_project_type(results)
    builder = DocumentBuilder(
        data.pop_text(text_field or _infer_text_key(data.remaining, results)), None, None
    )
    if versions:
        _add_results(builder, results)
        builder.unusable += [
            Unusable(
                "other", "earlier versions of a task", detail=f"id {version.remaining.get('id')}"
            )
            for version in versions[:-1]
        ]
    _validate_inline_text(builder)
    data_id = data.pop_optional("id", str | int)
    return builder.build_document(
        id=task.pop_optional("id", str | int) if data_id is None else data_id,
        language=data.pop_optional("language", str),
        arguments_only=bool(data.pop_optional("arguments_only", bool)),
        extra=data.get_extra_fields(),
    )


def _pop_versions(task: RecordFields) -> list[RecordFields]:
    """Pop and return the uncanceled annotations of `task`, sorted with the preferred one last.

    Ground truth is preferred, then the latest update. A task with no annotation field gives its
    predictions.
    """
    # In an export, a prediction is a suggestion that nobody has checked. An import has only those.
    name = next(
        (name for name in ("annotations", "completions") if name in task.remaining), "predictions"
    )
    versions = [
        version
        for version in task.pop_objects(name, "an annotation") or ()
        if not version.remaining.get("was_cancelled") and not version.remaining.get("skipped")
    ]
    return sorted(
        versions,
        key=lambda v: (
            bool(v.remaining.get("ground_truth")),
            str(v.remaining.get("updated_at") or ""),
        ),
    )


def _validate_project_type(results: Sequence[RecordFields]) -> None:
    """Raise DataError unless the offsets of all `results` count characters of one text."""
    object_names = set()
    for result in results:
        if isinstance(value := result.remaining.get("value"), dict):
            for key, project_type in _PROJECT_TYPES.items():
                if key in value:
                    raise DataError(
                        f"the task annotates {project_type}. Export a project that annotates "
                        "text with <Text> and <Labels>."
                    )
            if "start" in value and isinstance(name := result.remaining.get("to_name"), str):
                object_names.add(name)
    if len(object_names) > 1:
        raise DataError(
            f"the task has spans in several texts (to_name={sorted(object_names)!r:.80}). Export "
            "a project with one <Text>."
        )


def _validate_inline_text(builder: DocumentBuilder) -> None:
    """Raise DataError if `builder.text` is a URL or file reference to the annotated text."""
    text, entities = builder.text.strip(), builder.entities or []
    if entities and all(e.stored_text and e.stored_text in text for e in entities):
        return  # the address itself is annotated
    is_file_url = _URL.fullmatch(text) and (entities or text.partition("?")[0].endswith(".txt"))
    if is_file_url or _FILE_REFERENCE.fullmatch(text):
        raise DataError(
            f'the task is from a project with <Text valueType="url">, so the export holds the '
            f"address {text!r:.80} and not the text. Replace each address in 'data' with the "
            "content of its file."
        )


def _get_region_labels(result_type: str | None, value: RecordFields) -> list[str]:
    """Return the labels in `value`, of `result_type`. A taxonomy path is joined with "/"."""
    if result_type == "taxonomy":
        return [
            "/".join(validate_list(path, result_type, str))
            for path in value.pop_optional_list(result_type, list) or ()
        ]
    return value.pop_optional_list(result_type or "", str) or []


def _infer_text_key(data: Mapping[str, Any], results: Sequence[RecordFields]) -> str:
    """Return the key in `data` of the text that `results` annotate: the export does not name it."""
    values = [result.remaining.get("value") for result in results]
    stored_texts = [
        v["text"] for v in values if isinstance(v, dict) and isinstance(v.get("text"), str)
    ]
    keys = [
        key
        for key, value in data.items()
        if isinstance(value, str) and key not in ("id", "language")
    ]
    if "text" not in keys and len(keys) > 1 and stored_texts:
        keys = [key for key in keys if all(text in data[key] for text in stored_texts)]
    return keys[0] if len(keys) == 1 else "text"


def _add_results(builder: DocumentBuilder, results: Sequence[RecordFields]) -> None:
    """Set the entities and relations of `builder` from Label Studio's `results`.

    Results of any other type are appended to `builder.unusable`.
    """
    builder.entities, builder.relations, builder.unit = [], [], "probably code points"
    # A taxonomy or a choice labels a region that has no label, and is an attribute of any other.
    labeled_region_ids = set()
    unlabeled_entities: list[RawEntity] = []
    for result in sorted(results, key=lambda result: result.remaining.get("type") != "labels"):
        result_type, raw_value = result.pop_optional("type", str), result.remaining.get("value")
        key = result.pop_optional("id", str | int)
        if result_type == "labels" or (
            result_type in ("taxonomy", "choices")
            and isinstance(raw_value, dict)
            and "start" in raw_value
            and (key is None or key not in labeled_region_ids)
        ):
            value = RecordFields(result.pop_required("value", dict), "a result's value")
            score = result.pop_optional("score", int | float)
            start, end = value.pop_required("start", int), value.pop_required("end", int)
            stored_text = value.pop_optional("text", str)
            if labels := _get_region_labels(result_type, value):
                labeled_region_ids.add(key)
                builder.entities += (
                    RawEntity(key, start, end, label, stored_text, score) for label in labels
                )
            else:
                unlabeled_entities.append(RawEntity(key, start, end, "", stored_text, score))
        elif result_type == "relation":
            argument_ids = (
                result.pop_required("from_id", str | int),
                result.pop_required("to_id", str | int),
            )
            if (
                direction := result.pop_optional("direction", str) or "right"
            ) not in _HEADS_BY_DIRECTION:
                raise DataError(
                    f"a relation has direction={direction!r:.30}. Give right, left or bi."
                )
            builder.relations += (
                RawRelation(argument_ids[head], argument_ids[1 - head], label)
                for label in result.pop_optional_list("labels", str) or [UNLABELED_RELATION]
                for head in _HEADS_BY_DIRECTION[direction]
            )
        else:
            detail = format_json(result.remaining.get("value"))
            builder.unusable.append(Unusable("other", f"{result_type} results", detail=detail))
    builder.entities += (
        e for e in unlabeled_entities if e.key is None or e.key not in labeled_region_ids
    )
