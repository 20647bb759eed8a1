"""Reads Re-DocRED (Tan et al., 2022) as sentences with the built-in labels.

Its facts are document-level, and many are inferred. A fact is a positive example only in the
sentence that is its sole evidence. Elsewhere, its label is left out of `covers`.
"""

import json
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from polyspan import Document, Entity, Relation
from polyspan.formats.tokenized_text import align_tokens
from recipes.labels import ENTITIES, NAME_LABELS, RELATIONS, is_demonym

# Wikidata property -> built-in label. A reversed property has the label's tail as its subject.
_FORWARD_PROPERTIES = {
    "P108": "works_for", "P54": "works_for", "P69": "educated_at", "P19": "born_in",
    "P551": "lives_in", "P27": "citizen_of", "P26": "spouse_of", "P22": "child_of",
    "P25": "child_of", "P112": "founded_by", "P159": "headquartered_in", "P749": "subsidiary_of",
    "P131": "located_in", "P17": "located_in", "P569": "born_on", "P570": "died_on",
    "P571": "founded_on",
}  # fmt: skip
_REVERSED_PROPERTIES = {
    "P488": "leads", "P40": "child_of", "P355": "subsidiary_of", "P150": "located_in",
}  # fmt: skip
# A sentence with both arguments nearly always states these, so they need no evidence.
_LABELS_WITHOUT_EVIDENCE = frozenset({"located_in", "born_on", "died_on"})
# Wikidata often records these under a similar property, such as "member of" or "location".
_AMBIGUOUS_LABELS = frozenset(
    {"works_for", "leads", "lives_in", "headquartered_in", "subsidiary_of"}
)
_DATE_PATTERN = re.compile(
    r"\b\d{3,4}s?\b|century|\b(Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)"
)
# Slices of the concatenated documents of the published dev and test files.
_SPLITS = {"dev": slice(40), "train": slice(40, -100), "test": slice(-100, None)}


def read_split(data_directory: Path, split: str) -> list[Document]:
    """Return the sentences of `split` (train, dev or test) from the files in `data_directory`."""
    paths = (
        data_directory / f"relations/re-docred/{name}_revised.json" for name in ("dev", "test")
    )
    records = [record for path in paths for record in json.loads(path.read_bytes())]
    return [
        _build_sentence(record, sentence_index)
        for record in records[_SPLITS[split]]
        for sentence_index in range(len(record["sents"]))
    ]


def _build_sentence(record: dict[str, Any], sentence_index: int) -> Document:
    """Return sentence `sentence_index` of the DocRED `record` as an annotated document."""
    text, words = align_tokens(record["sents"][sentence_index])
    entities: list[Entity] = []
    indices_by_vertex: dict[int, list[int]] = {}
    for vertex, mentions in enumerate(record["vertexSet"]):
        for mention in mentions:
            if mention["sent_id"] == sentence_index:
                start, end = words[mention["pos"][0]][0], words[mention["pos"][1] - 1][1]
                if label := _map_entity_label(mention["type"], text[start:end]):
                    if (entity := Entity(start, end, label)) not in entities:
                        entities.append(entity)
                    indices_by_vertex.setdefault(vertex, []).append(entities.index(entity))

    relations: list[Relation] = []
    uncertain_labels: set[str] = set()
    for head, tail, fact in _iter_sentence_facts(record, indices_by_vertex, entities):
        argument_labels = (entities[head].label, entities[tail].label)
        label = _FORWARD_PROPERTIES.get(fact["r"]) or _REVERSED_PROPERTIES.get(fact["r"])
        if label is None or RELATIONS[label] != argument_labels:
            uncertain_labels |= {
                candidate
                for candidate in _AMBIGUOUS_LABELS
                if sorted(RELATIONS[candidate]) == sorted(argument_labels)
            }
        elif fact["evidence"] == [sentence_index] or label in _LABELS_WITHOUT_EVIDENCE:
            relations.append(Relation(head, tail, label))
        else:
            uncertain_labels.add(label)
    covers = frozenset({*ENTITIES, *RELATIONS} - uncertain_labels)
    return Document(
        text, entities, relations, language="en", sentences=[(0, len(text))], covers=covers
    )


def _map_entity_label(docred_type: str, text: str) -> str | None:
    """Return the built-in label of a mention with `docred_type` and `text`, or None to drop it."""
    if docred_type == "TIME":
        return "DATE" if _DATE_PATTERN.search(text) else None
    if docred_type not in NAME_LABELS or not text.strip():
        return None
    return None if docred_type != "PER" and is_demonym(text) else docred_type


def _iter_sentence_facts(
    record: dict[str, Any], indices_by_vertex: dict[int, list[int]], entities: list[Entity]
) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield (head index, tail index, fact) for the facts of `record` within one sentence.

    `indices_by_vertex` lists each vertex's mentions among `entities`. The nearest pair is used.
    """
    for fact in record["labels"]:
        heads, tails = indices_by_vertex.get(fact["h"], []), indices_by_vertex.get(fact["t"], [])
        if pairs := [(head, tail) for head, tail in product(heads, tails) if head != tail]:
            head, tail = min(
                pairs, key=lambda pair: abs(entities[pair[0]].start - entities[pair[1]].start)
            )
            yield (tail, head, fact) if fact["r"] in _REVERSED_PROPERTIES else (head, tail, fact)
