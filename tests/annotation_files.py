"""Helpers for the tests of the annotation readers."""

import json

import polyspan
from polyspan import ReadOptions


def read_content(directory, content, file_name="a.json", on_bad_record=None, **options):
    """Write `content`, a string or a JSON value, to `directory`, and return its documents."""
    text = content if isinstance(content, str) else json.dumps(content)
    (directory / file_name).write_bytes(text.encode())
    reading = ReadOptions(**options)
    return list(polyspan.read(directory / file_name, reading=reading, on_bad_record=on_bad_record))


def format_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def get_mentions(document):
    return [(entity.text, entity.label) for entity in document.entities]


def get_causes(document):
    return [(annotation.kind, annotation.cause) for annotation in document.unusable]


def generate_corruptions(value):
    """Yield copies of the JSON `value`, each with one part replaced by a value of another type."""
    yield from (None, "x", -7, 99, [], {}, [[]], True)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: other} for other in generate_corruptions(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            for other in generate_corruptions(item):
                yield [*value[:index], other, *value[index + 1 :]]
