"""Reads the test relations of RED-FM (Huguet Cabot et al., 2023) that have a built-in label."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from polyspan import Document, Entity, Relation
from recipes.labels import RELATIONS

LANGUAGES = ("en", "de", "es")
# RED-FM relation -> the built-in label, and the marker digits of that label's head and tail.
_LABEL_MAPPING = {
    "place of birth": ("born_in", "12"), "country of citizenship": ("citizen_of", "12"),
    "spouse": ("spouse_of", "12"), "child": ("child_of", "21"), "founded by": ("founded_by", "12"),
    "headquarters location": ("headquartered_in", "12"), "inception": ("founded_on", "12"),
}  # fmt: skip
_MARKER_PATTERN = re.compile(r"</?e[12]>")


def read_redfm(data_directory: Path, language: str) -> Iterator[Document]:
    """Yield a paragraph for each fact in the test file of `language` under `data_directory`.

    Its only entities are the two arguments, with the entity labels that the relation requires.
    """
    with (data_directory / f"relations/redfm/test.{language}.jsonl").open(encoding="utf-8") as file:
        for record in map(json.loads, file):
            if record["relation"] in _LABEL_MAPPING:
                label, marker_digits = _LABEL_MAPPING[record["relation"]]
                marked_text = record["text"]
                offsets = {
                    marker[0]: len(_MARKER_PATTERN.sub("", marked_text[: marker.start()]))
                    for marker in _MARKER_PATTERN.finditer(marked_text)
                }
                pair = [
                    Entity(offsets[f"<e{digit}>"], offsets[f"</e{digit}>"], entity_label)
                    for digit, entity_label in zip(marker_digits, RELATIONS[label], strict=True)
                ]
                text = _MARKER_PATTERN.sub("", marked_text)
                yield Document(text, pair, [Relation(0, 1, label)], language=language)
