"""The one type in which results pass from the decoders to the output document."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from polyspan.core.document import Document, Entity, Relation

SKIPPED_PAIRS, UNREADABLE_WORDS = "skipped_pairs", "unreadable_words"
_SCORE_DIGITS = 4


@dataclass(slots=True)
class Prediction:
    """What a model predicts for a sentence, a passage or a document."""

    entities: list[Entity] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)  # between `entities`
    skipped_pair_count: int = 0
    unreadable_word_count: int = 0
    given_relations: list[Relation] = field(default_factory=list)  # between the input's entities
    given_skipped_pair_count: int = 0

    def extend(self, other: Prediction) -> None:
        """Append the annotations of `other` with shifted entity indices, and add its counts."""
        offset = len(self.entities)
        self.entities += other.entities
        self.relations += (
            replace(relation, head=relation.head + offset, tail=relation.tail + offset)
            for relation in other.relations
        )
        self.given_relations += other.given_relations
        self.skipped_pair_count += other.skipped_pair_count
        self.given_skipped_pair_count += other.given_skipped_pair_count
        self.unreadable_word_count += other.unreadable_word_count

    def to_document(
        self, source: Document, *, given_entities: bool = False, with_relations: bool
    ) -> Document:
        """Return `source` with its annotations replaced by the predicted ones.

        With `given_entities`, it keeps its entities and gets the relations between those. Without
        `with_relations`, its relations are None.
        """
        counts = {
            SKIPPED_PAIRS: self.given_skipped_pair_count
            if given_entities
            else self.skipped_pair_count,
            UNREADABLE_WORDS: self.unreadable_word_count,
        }
        extra = {key: value for key, value in source.extra.items() if key not in counts}
        relations = self.given_relations if given_entities else self.relations
        return replace(
            source,
            entities=source.entities if given_entities else self.entities,
            relations=_sort_relations(relations) if with_relations else None,
            extra=extra | {key: count for key, count in counts.items() if count},
            # These three describe the annotations that are replaced.
            covers=None,
            arguments_only=source.arguments_only and given_entities,
            unusable=[
                skipped
                for skipped in source.unusable
                if given_entities and skipped.kind != "relation"
            ],
        )


def round_score(score: float | None) -> float | None:
    """Round `score` to the precision of the output."""
    return None if score is None else round(score, _SCORE_DIGITS)


def _sort_relations(relations: Iterable[Relation]) -> list[Relation]:
    """Return `relations` sorted by head index, tail index and label."""
    return sorted(relations, key=lambda relation: (relation.head, relation.tail, relation.label))
