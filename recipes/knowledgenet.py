"""Reads KnowledgeNet (Mesquita et al., 2019) as sentences with the built-in labels.

KnowledgeNet annotates only the arguments of facts, and many of them are pronouns.
"""

import random
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from polyspan import Document, Entity, Relation
from recipes.labels import RELATIONS, is_demonym

ARCHIVE_PATH = "relations/knowledgenet/human_readable-v10-notest.zip"
_LABEL_BY_PROPERTY = {
    "CEO": "leads", "CHILD_OF": "child_of", "DATE_FOUNDED": "founded_on",
    "DATE_OF_BIRTH": "born_on", "DATE_OF_DEATH": "died_on", "EDUCATED_AT": "educated_at",
    "EMPLOYEE_OR_MEMBER_OF": "works_for", "FOUNDED_BY": "founded_by",
    "HEADQUARTERS": "headquartered_in", "NATIONALITY": "citizen_of", "PLACE_OF_BIRTH": "born_in",
    "PLACE_OF_RESIDENCE": "lives_in", "SPOUSE": "spouse_of", "SUBSIDIARY_OF": "subsidiary_of",
}  # fmt: skip
# The subject of CEO is the organization. That of CHILD_OF is the child, as in child_of.
_REVERSED_PROPERTIES = frozenset({"CEO"})
# The pronouns that a name can replace, and the suffix that the name then takes.
_PRONOUN_SUFFIXES = {
    "he": "", "she": "", "him": "", "it": "", "his": "'s", "her": "'s", "its": "'s",
}  # fmt: skip
_OTHER_PRONOUNS = frozenset(
    {"i", "my", "we", "our", "they", "their", "this", "these", "you", "your"}
)

_Fact = tuple[Entity, str, Entity]  # head, relation label, tail


@dataclass
class _Passage:
    """A KnowledgeNet sentence, with its facts and the relation labels it was annotated for."""

    text: str
    facts: list[_Fact] = field(default_factory=list)
    annotated_labels: set[str] = field(default_factory=set)


def read_as_published(path: Path, folds: Collection[int]) -> Iterator[Document]:
    """Yield the passages of `folds` in the archive `path` unchanged, including pronoun arguments.

    A citizen_of fact is kept only if its tail is the name of a country, not a demonym.
    """
    for passage in _parse_passages(path, folds):
        facts = [
            (head, label, tail)
            for head, label, tail in passage.facts
            if label != "citizen_of" or _is_name(tail)
        ]
        entities = list(dict.fromkeys(_list_arguments(facts)))
        yield Document(
            passage.text,
            entities,
            _build_relations(facts, entities),
            language="en",
            sentences=[(0, len(passage.text))],
            covers=frozenset(passage.annotated_labels),
            arguments_only=True,
        )


def read_with_pronouns_replaced(path: Path, folds: Collection[int]) -> list[Document]:
    """Return the passages of `folds` in the archive `path`, with only names as arguments.

    A random name from the same folds replaces each pronoun argument. The arguments are the only
    entities, and `covers` includes no entity label.
    """
    passages = _parse_passages(path, folds)
    names_by_label: defaultdict[str, list[str]] = defaultdict(list)
    for passage in passages:
        for entity in _list_arguments(passage.facts):
            if _is_name(entity) and len(entity.text.split()) <= 3:
                names_by_label[entity.label].append(entity.text)
    rng = random.Random(0)
    return [_replace_pronouns(passage, names_by_label, rng) for passage in passages]


def _parse_passages(path: Path, folds: Collection[int]) -> list[_Passage]:
    """Return the passages of `folds` from the HTML table in the archive `path`."""
    with zipfile.ZipFile(path) as archive:
        table = archive.read("human_readable-v10-notest.html").decode()
    passages: dict[tuple[str, str], _Passage] = {}
    for row in re.findall(r"<tr>(.*?)</tr>", table, re.DOTALL):
        cells = re.findall(r"<td[^>]*>(.*?)</td>", row, re.DOTALL)
        if not cells or int(cells[0]) not in folds or cells[8] not in _LABEL_BY_PROPERTY:
            continue
        _, document_id, passage_start, _, *document_offsets, property_name, markup = cells
        text = re.sub(r"</?(p|span|a)\b[^>]*>", "", markup).removeprefix(" ")
        passage = passages.setdefault((document_id, passage_start), _Passage(text))
        passage.annotated_labels.add(label := _LABEL_BY_PROPERTY[property_name])
        if document_offsets[0] != "-":
            offsets = [int(offset) - int(passage_start) for offset in document_offsets]
            spans = [offsets[:2], offsets[2:]]
            if property_name in _REVERSED_PROPERTIES:
                spans.reverse()
            head, tail = (
                Entity(start, end, entity_label, text[start:end])
                for (start, end), entity_label in zip(spans, RELATIONS[label], strict=True)
            )
            passage.facts.append((head, label, tail))
    return list(passages.values())


def _list_arguments(facts: list[_Fact]) -> list[Entity]:
    """Return the head and tail of each of `facts`, in order and with repetitions."""
    return [entity for head, _, tail in facts for entity in (head, tail)]


def _build_relations(facts: list[_Fact], entities: list[Entity]) -> list[Relation]:
    """Return `facts` as relations between indices of `entities`."""
    return [
        Relation(entities.index(head), entities.index(tail), label) for head, label, tail in facts
    ]


def _is_name(entity: Entity) -> bool:
    """Return whether `entity` is a date or a capitalized name, and not a pronoun or a demonym."""
    lowercased = entity.text.lower()
    if (
        lowercased in _PRONOUN_SUFFIXES
        or lowercased in _OTHER_PRONOUNS
        or (entity.label == "LOC" and is_demonym(entity.text))
    ):
        return False
    return entity.label == "DATE" or entity.text != lowercased


def _iter_usable_facts(passage: _Passage) -> Iterator[_Fact]:
    """Yield the facts of `passage` that join a name to a name or to a replaceable pronoun.

    A fact is skipped if an argument overlaps the other argument or one of an earlier fact.
    """
    kept_arguments: list[Entity] = []
    first_by_label: dict[str, Entity] = {}
    for entity in sorted(_list_arguments(passage.facts), key=lambda entity: entity.start):
        first_by_label.setdefault(entity.label, entity)
    for head, label, tail in passage.facts:
        is_name = [_is_name(entity) for entity in (head, tail)]
        # A later pronoun may refer to an earlier argument, which a new name would contradict.
        is_replaceable = [
            entity.text.lower() in _PRONOUN_SUFFIXES
            and entity.label != "LOC"
            and entity == first_by_label[entity.label]
            for entity in (head, tail)
        ]
        has_overlap = any(
            entity != other and entity.start < other.end and other.start < entity.end
            for entity in (head, tail)
            for other in (*kept_arguments, head, tail)
        )
        if any(is_name) and all(map(max, is_name, is_replaceable, strict=True)) and not has_overlap:
            kept_arguments += head, tail
            yield head, label, tail


def _replace_pronouns(
    passage: _Passage, names_by_label: dict[str, list[str]], rng: random.Random
) -> Document:
    """Return `passage` with its usable facts, and a name drawn by `rng` for each pronoun."""
    facts = list(_iter_usable_facts(passage))
    arguments = sorted(set(_list_arguments(facts)), key=lambda entity: entity.start)
    text, offset, entities = "", 0, []
    for entity in arguments:
        text += passage.text[offset : entity.start]
        name = entity.text if _is_name(entity) else rng.choice(names_by_label[entity.label])
        entities.append(Entity(len(text), len(text) + len(name), entity.label))
        text += name + _PRONOUN_SUFFIXES.get(entity.text.lower(), "")
        offset = entity.end
    text += passage.text[offset:]

    # A dropped fact may be true of a name that the tagger adds later, so it is not a negative.
    dropped_labels = {fact[1] for fact in passage.facts if fact not in facts}
    return Document(
        text,
        entities,
        _build_relations(facts, arguments),
        language="en",
        sentences=[(0, len(text))],
        covers=frozenset(passage.annotated_labels - dropped_labels),
    )
