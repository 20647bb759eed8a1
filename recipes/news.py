"""Reads NTREX (Federmann et al., 2022), news in which most entity pairs have no relation.

news_relations.tsv has model-labeled relations for the English lines that are not held out. A row
without arguments marks its relation as uncertain in that line. A translation states the same facts
as its English line, so both positive and negative labels are projected onto it.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path

from polyspan import Document, Entity, Relation
from recipes.labels import ENTITIES, RELATIONS, get_implied_labels

NTREX_DIRECTORY = "lexical/ntrex"
HELD_OUT_LINE_COUNT = 300
# The languages of the teacher's relation examples and of the student's distillation text.
LANGUAGES = (
    "eng", "deu", "spa", "fra", "por", "ita", "nld", "pol", "rus", "tur", "arb", "hin", "zho-CN",
    "jpn", "kor", "ukr", "ces", "slk", "hrv", "ron", "swe", "dan", "nob", "ind", "vie",
)  # fmt: skip
_MIN_NAME_SIMILARITY = 0.6  # SequenceMatcher.ratio() of a name and its translation

Fact = tuple[str, str, str]  # a relation label, and substrings of its head and of its tail


def read_news(directory: Path, language: str, *, held_out: bool = False) -> list[Document]:
    """Return the training lines of `language` in `directory`, or the test lines if `held_out`.

    Each line is a one-sentence document whose id is its line number, starting at 1.
    """
    lines = (directory / f"{language}.txt").read_text("utf-8-sig").removesuffix("\n").split("\n")
    split = slice(-HELD_OUT_LINE_COUNT, None) if held_out else slice(-HELD_OUT_LINE_COUNT)
    return [
        Document(text, id=line_number, language=language, sentences=[(0, len(text))])
        for line_number, text in list(enumerate(lines, 1))[split]
        if text.strip()
    ]


def read_facts() -> dict[int, list[Fact]]:
    """Return the facts in news_relations.tsv by line number, with [] for any other line."""
    facts_by_line = defaultdict(list)
    with Path(__file__).with_name("news_relations.tsv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t", restval=""):
            facts_by_line[int(row["line"])].append((row["relation"], row["head"], row["tail"]))
    return facts_by_line


def attach_facts(document: Document, facts: Iterable[Fact]) -> Document:
    """Return the English `document` with `facts` as relations between its predicted entities.

    Each fact joins the nearest matching pair. If there is none, its label is left out of `covers`.
    """
    entities = document.entities or ()
    relations, uncertain_labels = [], set()
    for label, *names in facts:
        argument_indices = (
            _iter_matching_entities(document, name, entity_label)
            for name, entity_label in zip(names, RELATIONS[label], strict=True)
        )
        if pairs := [(head, tail) for head, tail in product(*argument_indices) if head != tail]:
            nearest_pair = min(
                pairs, key=lambda pair: abs(entities[pair[0]].start - entities[pair[1]].start)
            )
            relations.append(Relation(*nearest_pair, label))
        else:
            uncertain_labels.add(label)
    stated_labels = {relation.label for relation in relations}
    uncertain_labels |= get_implied_labels(uncertain_labels | stated_labels)
    covers = frozenset({*ENTITIES, *RELATIONS} - uncertain_labels)
    return replace(document, relations=relations, covers=covers)


def project_relations(english: Document, translation: Document) -> Document:
    """Return `translation` with the relations of `english` between its predicted entities.

    A relation with an unaligned argument is dropped, and its label is left out of `covers`. The
    entities are training targets only if `english` has as many of each label.
    """
    target_entities = translation.entities or ()
    source_counts, target_counts = (
        Counter(entity.label for entity in document.entities or ())
        for document in (english, translation)
    )
    relations, covers = [], set(english.covers or ())
    for head, relation, tail in english.triples():
        head_index, tail_index = (
            _align_entity(entity, target_entities, source_counts[entity.label] == 1)
            for entity in (head, tail)
        )
        if head_index is None or tail_index is None or head_index == tail_index:
            covers.discard(relation.label)
        else:
            relations.append(Relation(head_index, tail_index, relation.label))
    return replace(
        translation,
        relations=relations,
        covers=frozenset(covers),
        arguments_only=source_counts != target_counts,
    )


def _iter_matching_entities(document: Document, name: str, label: str) -> Iterator[int]:
    """Yield the indices of the `label` entities of `document` that overlap the string `name`."""
    for match in re.finditer(re.escape(name), document.text) if name else ():
        for index, entity in enumerate(document.entities or ()):
            if entity.label == label and entity.start < match.end() and match.start() < entity.end:
                yield index


def _align_entity(source: Entity, targets: Sequence[Entity], is_unique: bool) -> int | None:
    """Return the index of the translation of `source` among `targets`, or None if it is ambiguous.

    That is the only target with the same label if `source` `is_unique` in its label too, and
    otherwise the only one with the same label and a similar spelling.
    """
    candidates = [index for index, target in enumerate(targets) if target.label == source.label]
    if len(candidates) > 1 or not is_unique:
        candidates = [
            index
            for index in candidates
            if SequenceMatcher(None, source.text, targets[index].text).ratio()
            >= _MIN_NAME_SIMILARITY
        ]
    return candidates[0] if len(candidates) == 1 else None
