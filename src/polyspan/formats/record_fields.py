"""Type-checked access to the fields of a JSON object. Fields that are not read pass through."""

from collections.abc import Mapping
from types import UnionType
from typing import Any

from polyspan.core.document import Span
from polyspan.core.errors import DataError

RECORD_FIELDS = frozenset({
    "id", "language", "text", "words", "sentences", "entities", "relations", "covers",
    "arguments_only", "unusable", "polyspan_format",
})  # fmt: skip

_ANNOTATION_FIELDS = RECORD_FIELDS - {"id", "language", "text", "words", "sentences"}
_TYPE_NAMES: dict[object, str] = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    int | float: "a number",
    str | int: "a string or an integer",
}


class RecordFields:
    """The fields of `record` that have not been popped. `description` names it in errors.

    Every `pop_*` method removes a field, and raises DataError if its value has another type.
    """

    def __init__(self, record: Mapping[str, Any], description: str = "the record") -> None:
        """Copy the JSON object `record` to `remaining`. `description` names it in errors."""
        self.remaining = dict(record)
        self._description = description

    def pop_optional(self, name: str, value_type: type | UnionType) -> Any:
        """Remove and return the field `name`, or None if it is absent or null.

        Raise DataError unless it is of `value_type`. A float such as 3.0 counts as an integer.
        """
        value = self.remaining.pop(name, None)
        if value is None or type(value) is value_type:
            return value
        if not isinstance(value, value_type):
            value = _restore_integer(value)
        if not _has_type(value, value_type):
            raise DataError(
                f"{self._description} has {value!r:.60} as its {name!r}. "
                f"Give {_TYPE_NAMES[value_type]}."
            )
        return value

    def pop_required(self, name: str, value_type: type | UnionType, remedy: str = "") -> Any:
        """Remove and return the field `name`.

        Raise DataError unless it is of `value_type`. `remedy` extends the error for an absent
        field.
        """
        if (value := self.pop_optional(name, value_type)) is None:
            names = ", ".join(f"{field_name!r:.30}" for field_name in list(self.remaining)[:8])
            hint = f" (it has {names})" if names else ""
            raise DataError(
                f"{self._description} has no {name!r}{hint}. "
                f"Add it, as {_TYPE_NAMES[value_type]}{remedy}."
            )
        return value

    def pop_text(self, name: str | None) -> str:
        """Remove and return the required string field `name`, or "text" if `name` is None."""
        text: str = self.pop_required(name or "text", str, ", or name its field with --text-field")
        return text

    def pop_optional_list(self, name: str, value_type: type | UnionType) -> list[Any] | None:
        """Remove and return the field `name`, a list of `value_type`, or None if it is absent."""
        items = self.pop_optional(name, list)
        return None if items is None else validate_list(items, name, value_type)

    def pop_required_list(self, name: str, value_type: type | UnionType) -> list[Any]:
        """Remove and return the field `name`. Raise DataError unless it is a `value_type` list."""
        return validate_list(self.pop_required(name, list), name, value_type)

    def pop_objects(self, name: str, description: str) -> list[RecordFields] | None:
        """Remove the list `name`, and return each of its JSON objects as `RecordFields`.

        Return None if it is absent. `description` names each object in errors.
        """
        items = self.pop_optional_list(name, dict)
        return None if items is None else [RecordFields(item, description) for item in items]

    def pop_span(self, name: str) -> Span:
        """Remove and return the required field `name`, a `[start, end]` pair of integers."""
        return _parse_span(self.pop_required(name, list), name)

    def pop_spans(self, name: str) -> list[Span] | None:
        """Remove and return the field `name`, a list of `[start, end]` pairs, or None if absent."""
        items = self.pop_optional_list(name, list)
        return None if items is None else [_parse_span(item, name) for item in items]

    def get_extra_fields(self) -> dict[str, Any]:
        """Return the fields that were not popped.

        A name that polyspan's record reserves, in `RECORD_FIELDS`, gets the prefix "input_".
        """
        extra_fields = {}
        for name, value in self.remaining.items():
            if name in RECORD_FIELDS:
                while name in self.remaining:
                    name = f"input_{name}"
            extra_fields[name] = value
        return extra_fields


def validate_list(items: list[Any], name: str, value_type: type | UnionType) -> list[Any]:
    """Return `items`, the field `name`. Raise DataError unless each is of `value_type`."""
    for item in items:
        if not _has_type(item, value_type):
            raise DataError(
                f"{name!r} holds {item!r:.60}. Give each item as {_TYPE_NAMES[value_type]}."
            )
    return items


def parse_labeled_row(row: object, name: str, integer_count: int, unit: str) -> list[Any]:
    """Return the `integer_count` integers and the label that `row` starts with.

    The field `name` and the integers' `unit` appear in the error for any other row.
    """
    cells = list(map(_restore_integer, row[: integer_count + 1])) if isinstance(row, list) else []
    if list(map(type, cells)) != [int] * integer_count + [str]:
        raise DataError(
            f"{name!r} holds {row!r:.60}. Give lists of {integer_count} {unit} and a label."
        )
    return cells


def has_polyspan_annotations(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has a non-null annotation field of polyspan's JSON record.

    These are "entities", "relations", "covers", "arguments_only", "unusable" and "polyspan_format".
    """
    return any(record.get(name) is not None for name in _ANNOTATION_FIELDS)


def get_first_item(record: Mapping[str, Any], name: str) -> Any:
    """Return the first item of the field `name` of `record`, if it is a non-empty list."""
    items = record.get(name)
    return items[0] if isinstance(items, list) and items else None


def _restore_integer(value: Any) -> Any:
    """Return `value` as an int if it is a float such as 3.0, which pandas writes for an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _has_type(value: object, value_type: type | UnionType) -> bool:
    """Return whether `value` is of `value_type`, where a bool is not an int."""
    return isinstance(value, value_type) and isinstance(value, bool) == (value_type is bool)


def _parse_span(item: list[Any], name: str) -> Span:
    """Return `item`, from the field `name`, as (start, end).

    Raise DataError unless it is two integers.
    """
    item = list(map(_restore_integer, item))
    if [type(offset) for offset in item] != [int, int]:
        raise DataError(f"{name!r} holds {item!r:.60}. Give it as [start, end].")
    return item[0], item[1]
