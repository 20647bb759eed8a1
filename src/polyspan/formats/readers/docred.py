"""DocRED (Yao et al., 2019), whose relations link entities that may have many mentions each."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.document_builder import RawEntity, RawRelation
from polyspan.formats.record_fields import RecordFields, validate_list
from polyspan.formats.tokenized_text import TokenizedText


class _Mention(NamedTuple):
    sentence_index: int
    entity: RawEntity


def is_docred(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has DocRED's sentences and entities."""
    return "vertexSet" in record and "sents" in record


def parse_docred(record: Mapping[str, Any]) -> Document:
    """Return the document of the DocRED `record`, with an entity for each mention.

    `extra["cluster"]` is the mention's index in "vertexSet". Each relation links its nearest two
    mentions.
    """
    fields = RecordFields(record)
    sentences = [
        validate_list(tokens, "sents", str) for tokens in fields.pop_required_list("sents", list)
    ]
    tokenized = TokenizedText(sentences)
    sentence_starts = list(accumulate(map(len, sentences), initial=0))

    def parse_mention(cluster: int, mention_index: int, mention: RecordFields) -> _Mention:
        """Return DocRED's `mention` as its sentence index and an entity with character offsets.

        The entity's key is (`cluster`, `mention_index`). Raise DataError for an invalid position.
        """
        sentence_index, (first, end) = mention.pop_required("sent_id", int), mention.pop_span("pos")
        if not 0 <= sentence_index < len(sentences):
            raise DataError(
                f"a mention has sent_id={sentence_index}, for {len(sentences)} sentences. "
                "Count sentences from 0."
            )
        token_offset, label = sentence_starts[sentence_index], mention.pop_required("type", str)
        entity = tokenized.build_entity(
            (cluster, mention_index),
            token_offset + first,
            token_offset + end,
            label,
            cluster=cluster,
        )
        return _Mention(sentence_index, entity)

    clusters = {
        cluster: [
            parse_mention(cluster, mention_index, RecordFields(mention, "a mention"))
            for mention_index, mention in enumerate(validate_list(members, "vertexSet", dict))
        ]
        for cluster, members in enumerate(fields.pop_required_list("vertexSet", list))
    }
    relations = fields.pop_objects("labels", "a relation")
    return tokenized.build_document(
        [mention.entity for members in clusters.values() for mention in members],
        None
        if relations is None
        else [_parse_relation(relation, clusters) for relation in relations],
        id=fields.pop_optional("title", str | int),
        extra=fields.get_extra_fields(),
    )


def _parse_relation(
    relation: RecordFields, clusters: Mapping[int, Sequence[_Mention]]
) -> RawRelation:
    """Return DocRED's `relation` between one mention each of its head and tail `clusters`.

    A pair in one sentence is preferred, then one whose head is in an evidence sentence, then the
    nearest.
    """
    head, tail, label = (
        relation.pop_required("h", int),
        relation.pop_required("t", int),
        relation.pop_required("r", str),
    )
    evidence = relation.pop_optional_list("evidence", int) or []

    def rank_pair(pair: tuple[_Mention, _Mention]) -> tuple[bool, bool, int]:
        """Return the sort key of `pair`: same sentence, then head in evidence, then nearest."""
        first, second = pair
        distance = abs(first.entity.start - second.entity.start)
        return (
            first.sentence_index != second.sentence_index,
            first.sentence_index not in evidence,
            distance,
        )

    pairs = product(clusters.get(head, ()), clusters.get(tail, ()))
    if nearest_pair := min(pairs, key=rank_pair, default=None):
        head, tail = (mention.entity.key for mention in nearest_pair)
    return RawRelation(head, tail, label, extra={"evidence": evidence})
