"""Merging the versions of one text that an annotation tool exports as separate records."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from polyspan.core.document import Document, Entity
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.readers.prodigy import BINARY_VIEWS


def select_majority_version(versions: Sequence[Document]) -> Document:
    """Return the one of `versions` whose entities and relations are the most frequent.

    The first wins a tie. Each version that differs from it is recorded in its `unusable`.
    """
    counts = Counter(map(_get_annotation_key, versions))
    winner = max(versions, key=lambda version: counts[_get_annotation_key(version)])
    winner_key = _get_annotation_key(winner)
    return _record_overruled(winner, (v for v in versions if _get_annotation_key(v) != winner_key))


def merge_doccano_versions(versions: Sequence[Document]) -> Document:
    """Return the annotation that most of `versions`, one per team member, agree on.

    An empty version is no vote: doccano writes it for an idle member too.
    """
    votes = [version for version in versions if version.entities or version.unusable]
    return select_majority_version(votes) if votes else versions[0]


def merge_prodigy_versions(versions: Sequence[Document]) -> Document:
    """Return one document for `versions`, the tasks with one `_input_hash`, oldest first.

    The latest manual annotation holds. Earlier ones add their spans if they were made for other
    labels, and accepted binary tasks add theirs unless the same span was rejected later.
    """
    accepted = [version for version in versions if version.entities is not None]
    if not accepted:
        return versions[-1]
    base = max(reversed(accepted), key=lambda v: (v.covers is None, v.relations is not None))
    entities = list(base.entities or ()) if base.covers is None else []
    overruled = []
    rejected_spans = set()
    for version in reversed(versions):
        if version.entities is None:
            rejected_spans |= _get_rejected_spans(version)
        elif version is not base or base.covers is not None:
            known_spans = set(map(_get_span_key, entities))
            added = [e for e in version.entities if _get_span_key(e) not in known_spans]
            if version.covers is None:
                is_compatible = {e.label for e in entities}.isdisjoint(
                    e.label for e in version.entities
                )
            else:
                is_compatible = rejected_spans.isdisjoint(map(_get_span_key, added))
            if base.covers is None:
                is_compatible &= not any(
                    a.start < b.end and b.start < a.end for a in added for b in entities
                )
            if is_compatible:
                entities += added
            if (added and not is_compatible) or (
                version.relations and not _get_triples(version) <= _get_triples(base)
            ):
                overruled.append(version)
    if not base.relations or base.covers is not None:
        entities.sort(key=_get_span_key)  # no relation refers to their indices
    relations = base.relations if base.covers is None else None
    unusable = list(dict.fromkeys(u for version in accepted for u in version.unusable))
    merged = replace(base, entities=entities, relations=relations, unusable=unusable)
    return _record_overruled(merged, overruled)


def _get_rejected_spans(task: Document) -> set[Hashable]:
    """Return the (start, end, label) of each span of `task`, if it is a rejected binary task.

    For any other Prodigy task, return an empty set.
    """
    spans = task.extra.get("spans")
    is_rejected = (
        task.extra.get("answer") == "reject" and task.extra.get("_view_id") in BINARY_VIEWS
    )
    if not is_rejected or not isinstance(spans, list):
        return set()
    keys = [(s.get("start"), s.get("end"), s.get("label")) for s in spans if isinstance(s, dict)]
    return {key for key in keys if tuple(map(type, key)) == (int, int, str)}


def _get_span_key(entity: Entity) -> tuple[int, int, str]:
    """Return the start, end and label of `entity`."""
    return entity.start, entity.end, entity.label


def _get_triples(document: Document) -> frozenset[Hashable]:
    """Return the relations of `document` as (head, label, tail).

    Each argument is a (start, end, label) tuple.
    """
    return frozenset(
        (_get_span_key(head), relation.label, _get_span_key(tail))
        for head, relation, tail in document.triples()
    )


def _get_annotation_key(document: Document) -> Hashable:
    """Return a value that is equal for documents with the entities and relations of `document`."""
    return frozenset(map(_get_span_key, document.entities or ())), _get_triples(document)


def _record_overruled(document: Document, versions: Iterable[Document]) -> Document:
    """Return `document` with each of the overruled `versions` recorded in its `unusable`."""
    cause = "conflicting versions of a text"
    overruled = [Unusable("other", cause, place=version.place) for version in versions]
    return replace(document, unusable=[*document.unusable, *overruled])
