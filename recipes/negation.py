"""Generates negated copies of simple English statements, which the corpora almost never have."""

import re
from collections.abc import Iterator
from dataclasses import replace

from polyspan import Document
from recipes.labels import RELATIONS

# A pattern for the text between two entities, and its negated replacements.
_REWRITES = (
    (r"^ was ", (" was not ", " was never ")),
    (r"^ is ", (" is not ",)),
    (r"^ has ", (" has never ", " has not ")),
    (r"^ (live|work|reside|serve|lead|run)s ", (r" does not \1 ",)),
    (r"^ (work|attend|join|found)ed ", (r" did not \1 ", r" has never \1ed ")),
    (r"^ (\w+ed) ", (r" never \1 ",)),
)
_MAX_GAP_WORDS = 6


def generate_negations(document: Document) -> Iterator[Document]:
    """Yield up to two negations of the relation between the first two entities of `document`.

    Each ends after the second entity, so that it is a negative example for every relation.
    """
    entities = sorted(document.entities or (), key=lambda entity: entity.start)
    related_pairs = [{head, tail} for head, _, tail in document.triples()]
    if set(entities[:2]) not in related_pairs:
        return
    first, second = entities[:2]
    gap = document.text[first.end : second.start]
    if len(gap.split()) > _MAX_GAP_WORDS or re.search(r"[,(]| and ", gap):
        return
    matching_rewrites = (rewrite for rewrite in _REWRITES if re.match(rewrite[0], gap))
    pattern, replacements = next(matching_rewrites, ("", ()))
    for replacement in replacements:
        prefix = document.text[: first.end] + re.sub(pattern, replacement, gap)
        shifted_second = replace(second, start=len(prefix), end=len(prefix) + len(second.text))
        yield Document(
            f"{prefix}{second.text}.",
            [first, shifted_second],
            [],
            language="en",
            covers=frozenset(RELATIONS),
        )
