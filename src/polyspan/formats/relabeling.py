"""Renaming and dropping labels."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from polyspan.core.document import Document, Entity
from polyspan.core.skipped_annotations import Unusable


def collect_labels(document: Document) -> set[str]:
    """Return the labels of the entities, relations and unusable annotations of `document`."""
    groups = (document.entities or (), document.relations or (), document.unusable)
    return {annotation.label for group in groups for annotation in group}


def relabel_document(
    document: Document, rename: Mapping[str, str], drop: Collection[str]
) -> Document:
    """Return `document` with labels mapped by `rename`, and without the labels in `drop`.

    Both refer to the original labels. A relation of a dropped entity becomes unusable.
    """

    def map_label(label: str) -> str:
        """Return the new name of `label` in `rename`, or else `label`."""
        return rename.get(label, label)

    entities: list[Entity] = []
    new_indices: dict[int, int] = {}
    for old_index, entity in enumerate(document.entities or ()):
        if entity.label not in drop:
            new_indices[old_index] = len(entities)
            entities.append(replace(entity, label=map_label(entity.label)))
    unusable = [
        replace(annotation, label=map_label(annotation.label))
        for annotation in document.unusable
        if annotation.label not in drop
    ]
    relations = []
    for head, relation, tail in document.triples():
        if relation.label in drop:
            continue
        label = map_label(relation.label)
        if relation.head in new_indices and relation.tail in new_indices:
            head_index, tail_index = new_indices[relation.head], new_indices[relation.tail]
            relations.append(replace(relation, head=head_index, tail=tail_index, label=label))
        else:
            cause, detail = "relations of dropped entities", f"{head.text} -> {tail.text}"
            unusable.append(Unusable("other", cause, label, document.place, detail))
    return replace(
        document,
        entities=document.entities and entities,
        relations=document.relations and relations,
        covers=document.covers and frozenset(map(map_label, set(document.covers) - set(drop))),
        unusable=unusable,
    )
