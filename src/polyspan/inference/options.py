"""The options that control an extraction's results, and the selection that they make."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Self

from polyspan.core.document import Document, Entity
from polyspan.core.errors import OptionError
from polyspan.core.schema import Schema

if TYPE_CHECKING:
    from polyspan.inference.gazetteer import Gazetteer

type GazetteerSource = Gazetteer | Mapping[str, str] | str | os.PathLike[str]


@dataclass(frozen=True)
class ExtractionOptions:
    """Validated options. None selects everything, or the model's default."""

    labels: frozenset[str] | None = None
    relation_labels: frozenset[str] | None = None
    threshold: float | None = None
    gazetteer: Gazetteer | None = None

    def override(
        self,
        schema: Schema,
        labels: Collection[str] | None,
        relation_labels: Collection[str] | None,
        threshold: float | None,
        gazetteer: GazetteerSource | None,
    ) -> Self:
        """Return a copy with each argument that is not None, validated against `schema`."""
        options = self
        if gazetteer is not None:
            options = replace(options, gazetteer=load_gazetteer(gazetteer))
        if labels is not None:
            known_labels = {*(schema.entity_labels or schema.argument_labels)}
            known_labels |= options.gazetteer.labels if options.gazetteer else set()
            options = replace(options, labels=_validate_labels("labels", labels, known_labels))
        if relation_labels is not None:
            selected = _validate_labels("relation_labels", relation_labels, schema.relation_labels)
            options = replace(options, relation_labels=selected)
        if threshold is not None:
            if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
                raise OptionError(
                    f"Invalid threshold={threshold!r}. Expected a number from 0 to 1."
                )
            options = replace(options, threshold=float(threshold))
        return options

    @property
    def identity(self) -> str:
        """A string that is equal for equal options, and empty for the defaults."""
        label_sets = self.labels, self.relation_labels
        values = [None if labels is None else sorted(labels) for labels in label_sets]
        settings = [*values, self.threshold, self.gazetteer and self.gazetteer.digest]
        return "" if self == ExtractionOptions() else json.dumps(settings)

    def select_annotations(self, document: Document, *, given_entities: bool) -> Document:
        """Return `document` with only the selected labels, at or above the threshold.

        A relation is dropped with either of its entities. With `given_entities`, the threshold does
        not apply to entities.
        """
        if self.labels is None and self.relation_labels is None and self.threshold is None:
            return document
        threshold = self.threshold or 0

        def is_selected(entity: Entity) -> bool:
            """Return whether `entity` has a selected label, and is given or meets the threshold."""
            has_label = self.labels is None or entity.label in self.labels
            return has_label and (given_entities or (entity.score or 0) >= threshold)

        kept = {
            index: entity
            for index, entity in enumerate(document.entities or ())
            if is_selected(entity)
        }
        new_indices = {old_index: new_index for new_index, old_index in enumerate(kept)}
        relations = document.relations and [
            replace(relation, head=new_indices[relation.head], tail=new_indices[relation.tail])
            for relation in document.relations
            if relation.head in kept
            and relation.tail in kept
            and (self.relation_labels is None or relation.label in self.relation_labels)
            and (relation.score or 0) >= threshold
        ]
        return replace(document, entities=list(kept.values()), relations=relations)


def load_gazetteer(source: GazetteerSource) -> Gazetteer:
    """Return `source` as a gazetteer. It may be one, a name-to-label mapping or a CSV path."""
    from polyspan.inference.gazetteer import Gazetteer

    if isinstance(source, Gazetteer):
        return source
    if isinstance(source, Mapping):
        return Gazetteer(source)
    if isinstance(source, str | os.PathLike):
        return Gazetteer.from_file(source)
    raise OptionError(
        f"Invalid gazetteer={source!r:.60}. Expected a path, or a mapping from name to label."
    )


def _validate_labels(
    parameter_name: str, labels: Collection[str], known_labels: Collection[str]
) -> frozenset[str]:
    """Return `labels` as a set, or raise OptionError if one is not in `known_labels`.

    A string is a single label. The message names `parameter_name`.
    """
    selected = frozenset([labels] if isinstance(labels, str) else labels)
    if unknown_labels := selected.difference(known_labels):
        raise OptionError(
            f"Unknown label {min(map(str, unknown_labels))!r:.60} in {parameter_name}. The model's "
            f"labels are: {', '.join(sorted(known_labels)) or 'none'}."
        )
    return selected
