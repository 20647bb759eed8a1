"""Documents for the graph tests, built from text with inline annotations."""

import re

from polyspan import Document, Entity, Relation

_ANNOTATION = re.compile(r"\[([^][]+)\|([^][|]+)\]")


def parse_document(markup, *relations, **fields):
    """Return the document of `markup`, as in "[Oslo|LOC]". `relations` are `Relation` arguments."""
    text, entities, offset = "", [], 0
    for match in _ANNOTATION.finditer(markup):
        text += markup[offset : match.start()]
        entities.append(Entity(len(text), len(text) + len(match[1]), match[2]))
        text, offset = text + match[1], match.end()
    relations = [item if isinstance(item, Relation) else Relation(*item) for item in relations]
    return Document(text + markup[offset:], entities, relations, **fields)
