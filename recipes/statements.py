"""Generates statements, negations and hard negatives from the model-written files in patterns/.

A slot is named after an entity label, or after the relation whose tail it is. That relation's head
is the first slot with the head's label and the same digit, if any. A pattern is a negative for all
other relations, except those that follow it as " ?label", which are uncertain. "[a|b]" is a random
choice of a or b.
"""

import random
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from polyspan import Document, Entity, Relation
from recipes.labels import ENTITIES, RELATIONS, get_implied_labels

PATTERN_FILES = {
    path.stem: path for path in sorted(Path(__file__).with_name("patterns").glob("*.toml"))
}
_SLOT_PATTERN = re.compile(r"\{([A-Za-z_]+)(\d?)(?::(year|country))?\}")
_CHOICE_PATTERN = re.compile(r"\[(.*?)\]")
_MIN_NAME_SCORE = 0.9

NamesByRole = Mapping[str, Sequence[str]]  # a role is an entity label or a relation label


def read_patterns(language: str) -> dict[str, Any]:
    """Return the parsed pattern file of `language`: its sentences, date formats and countries."""
    return tomllib.loads(PATTERN_FILES[language].read_text("utf-8"))


def collect_names(documents: Iterable[Document]) -> dict[str, list[str]]:
    """Return the sorted names of the gold or high-confidence entities of `documents`, by role.

    A name is listed under its entity label and under each relation label whose tail it is.
    """
    names_by_role = defaultdict(set)
    for document in documents:
        roles = [(entity.label, entity) for entity in document.entities or ()]
        roles += [(relation.label, tail) for _, relation, tail in document.triples()]
        for role, entity in roles:
            if (entity.score or 1) >= _MIN_NAME_SCORE and 1 < len(entity.text) < 40:
                names_by_role[role].add(entity.text)
    return {role: sorted(names) for role, names in names_by_role.items()}


def generate_statements(
    language: str, names_by_role: NamesByRole, repeat_count: int, rng: random.Random
) -> Iterator[Document]:
    """Yield `repeat_count` annotated sentences for each pattern of `language`.

    `rng` fills the slots with names from `names_by_role`, with countries and with dates.
    """
    pattern_file = read_patterns(language)
    for line in pattern_file["sentences"].splitlines() * repeat_count:
        variant = _CHOICE_PATTERN.sub(lambda choice: rng.choice(choice[1].split("|")), line)
        pattern, *uncertain_labels = re.split(r" \?(?=[a-z])", variant)
        text, offset, entities = "", 0, []
        slots = list(_SLOT_PATTERN.finditer(pattern))
        for slot in slots:
            role, _, subtype = slot.groups()
            label = RELATIONS[role][1] if role in RELATIONS else role
            if label == "DATE":
                name = _generate_date(pattern_file, subtype == "year", rng)
            elif subtype == "country":
                name = rng.choice(pattern_file["countries"].split(", "))
            else:
                name = _sample_name(names_by_role, role, label, rng)
            text += pattern[offset : slot.start()]
            entities.append(Entity(len(text), len(text) + len(name), label))
            text, offset = text + name, slot.end()
        text += pattern[offset:]
        roles = [slot.group(1, 2) for slot in slots]
        relations = [
            Relation(roles.index((RELATIONS[role][0], digit)), tail_index, role)
            for tail_index, (role, digit) in enumerate(roles)
            if role in RELATIONS
        ]
        implied_labels = get_implied_labels({relation.label for relation in relations})
        covers = frozenset({*ENTITIES, *RELATIONS} - {*uncertain_labels, *implied_labels})
        yield Document(
            text, entities, relations, language=language, sentences=[(0, len(text))], covers=covers
        )


def _sample_name(names_by_role: NamesByRole, role: str, label: str, rng: random.Random) -> str:
    """Return a random name of `role` or, at least half of the time, any name of `label`.

    This prevents the model from predicting a relation from the name alone.
    """
    use_role = len(names_by_role.get(role, ())) >= 20 and rng.random() < 0.5
    return rng.choice(names_by_role[role if use_role else label])


def _generate_date(pattern_file: Mapping[str, Any], is_year: bool, rng: random.Random) -> str:
    """Return a random date, or a year if `is_year`, in one of the formats of `pattern_file`."""
    date_format: str = pattern_file["year"] if is_year else rng.choice(pattern_file["dates"])
    month = rng.randint(1, 12)
    month_name = "".join(pattern_file["months"].split()[month - 1 : month])
    return date_format.format(
        y=rng.randint(1800, 2030), m=month, month=month_name, d=rng.randint(1, 28)
    )
