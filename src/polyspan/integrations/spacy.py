"""The spaCy component `polyspan`. spaCy discovers it through an entry point."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat, tee
from typing import Any, NamedTuple

from spacy.language import Language
from spacy.scorer import get_ner_prf
from spacy.tokens import Doc, Span
from spacy.training import Example

import polyspan
from polyspan import Document, Entity, OptionError

# Keys of `Doc.user_data`, whose plain values survive DocBin and multiprocessing.
_RELATIONS_KEY = "polyspan_relations"
_EVIDENCE_KEY = "polyspan_evidence"  # each relation's character spans; stored docs may lack it


class _RelationFields(NamedTuple):
    head: Span
    label: str
    tail: Span
    score: float


class SpanRelation(_RelationFields):
    """A relation with `label` from the span `head` to the span `tail`, and its `score`.

    It unpacks as those four fields. The attribute `evidence` has the sentences that state it.
    """

    evidence: tuple[Span, ...] = ()


def register_extension() -> None:
    """Register `Doc._.relations`, or raise `OptionError` if another extension has that name.

    This does not run on import: spaCy imports this module for every pipeline, including those that
    do not use the component and define their own `relations` extension.
    """
    if not Doc.has_extension("relations"):
        Doc.set_extension("relations", getter=_get_relations)
    elif Doc.get_extension("relations")[2] is not _get_relations:  # default, method, getter, setter
        raise OptionError(
            "Doc._.relations is already registered by other code. Rename that extension, or call "
            'Doc.remove_extension("relations") before adding the polyspan component.'
        )


@Language.factory(
    "polyspan",
    default_config={
        "model": None,
        "given_entities": False,
        "threads": None,
        "labels": None,
        "relation_labels": None,
        "threshold": None,
        "gazetteer": None,
    },
    assigns=["doc.ents", "token.ent_iob", "token.ent_type", "doc._.relations"],
    default_score_weights={"ents_f": 1.0, "ents_p": 0.0, "ents_r": 0.0, "ents_per_type": None},
)
class Component:
    """Sets `doc.ents` and `doc._.relations`, or with `given_entities` only the latter.

    `model` and `threads` are as in `polyspan.load`. `labels`, `relation_labels`, `threshold` and
    `gazetteer` are as in `polyspan.extract`.
    """

    def __init__(
        self,
        nlp: Language,
        name: str,
        model: str | None,
        given_entities: bool,
        threads: int | None,
        labels: list[str] | None = None,
        relation_labels: list[str] | None = None,
        threshold: float | None = None,
        gazetteer: str | dict[str, str] | None = None,
    ) -> None:
        """Register `Doc._.relations`, and load `model` with the given extraction options."""
        register_extension()
        self._extractor = polyspan.load(model, threads=threads).configure(
            labels=labels, relation_labels=relation_labels, threshold=threshold, gazetteer=gazetteer
        )
        self._given_entities = given_entities

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore `state` and register the extension, as unpickling skips `__init__`."""
        register_extension()
        vars(self).update(state)

    def __call__(self, doc: Doc) -> Doc:
        """Annotate `doc` in place, and return it."""
        (doc,) = self.pipe([doc])
        return doc

    def pipe(self, docs: Iterable[Doc], batch_size: int | None = None) -> Iterator[Doc]:
        """Annotate and yield each of `docs`. `batch_size` is ignored: batching is automatic."""
        originals, copies = tee(docs)
        predictions = self._extractor.pipe(
            map(_convert_to_document, copies), given_entities=self._given_entities
        )
        for prediction, doc in zip(predictions, originals, strict=True):
            _set_annotations(doc, prediction)
            if not self._given_entities:
                _mark_outside_tokens(doc)
            yield doc

    def score(self, examples: Iterable[Example], **kwargs: Any) -> dict[str, Any]:
        """Return the entity scores of `examples` for `nlp.evaluate`, as spaCy's `ner` does."""
        return get_ner_prf(examples, **kwargs)


def _mark_outside_tokens(doc: Doc) -> None:
    """Tag each token of `doc` that has no entity tag as `O`. Blocked tokens keep their tag."""
    untagged = [doc[token.i : token.i + 1] for token in doc if not token.ent_iob_]
    doc.set_ents([], outside=untagged, default="unmodified")


def _convert_to_document(doc: Doc) -> Document:
    """Return `doc` as a polyspan document with its text, entities, language and token spans."""
    return Document(
        doc.text,
        [Entity(span.start_char, span.end_char, span.label_) for span in doc.ents],
        language=None if doc.lang_ in ("", "xx", "mul") else doc.lang_,
        words=[(token.idx, token.idx + len(token)) for token in doc if not token.is_space],
    )


def _set_annotations(doc: Doc, prediction: Document) -> None:
    """Add the entities and relations of `prediction` to `doc`.

    An existing entity is kept. A predicted entity that overlaps it with other bounds is dropped,
    with its relations.
    """
    spans_by_bounds = {(span.start, span.end): span for span in doc.ents}
    is_in_entity = [token.ent_iob_ in ("B", "I") for token in doc]
    arguments, new_spans = {}, []
    for index, entity in enumerate(prediction.entities or ()):
        span = doc.char_span(entity.start, entity.end, entity.label, alignment_mode="expand")
        if span is None:
            continue
        if not any(is_in_entity[span.start : span.end]):
            is_in_entity[span.start : span.end] = [True] * len(span)
            new_spans.append(spans_by_bounds.setdefault((span.start, span.end), span))
        if argument := spans_by_bounds.get((span.start, span.end)):
            arguments[index] = argument.start_char, argument.end_char, argument.label_
    doc.set_ents(new_spans, default="unmodified")
    relations = _get_stored_relations(doc) | {
        (arguments[relation.head], relation.label, arguments[relation.tail]): (
            relation.score,
            relation.evidence,
        )
        for relation in prediction.relations or ()
        if relation.head in arguments and relation.tail in arguments
    }
    doc.user_data[_RELATIONS_KEY] = [(*triple, score) for triple, (score, _) in relations.items()]
    doc.user_data[_EVIDENCE_KEY] = [evidence for _, evidence in relations.values()]
    doc.user_data.update({f"polyspan_{name}": count for name, count in prediction.extra.items()})


def _iter_stored_relations(doc: Doc) -> Iterator[tuple[Any, Any]]:
    """Yield each stored `(head, label, tail, score)` of `doc` with its evidence offsets."""
    evidence = chain(doc.user_data.get(_EVIDENCE_KEY, ()), repeat(()))
    return zip(doc.user_data.get(_RELATIONS_KEY, ()), evidence, strict=False)


def _get_stored_relations(doc: Doc) -> dict[tuple[Any, str, Any], tuple[float | None, Any]]:
    """Return the score and evidence of each earlier relation between current entities of `doc`."""
    entities = {(span.start_char, span.end_char, span.label_) for span in doc.ents}
    return {
        (tuple(head), label, tuple(tail)): (score, evidence)
        for (head, label, tail, score), evidence in _iter_stored_relations(doc)
        if {tuple(head), tuple(tail)} <= entities
    }


def _get_relations(doc: Doc) -> list[SpanRelation]:
    """Return the stored relations of `doc`. This is the getter of `Doc._.relations`."""

    def get_span(start: int, end: int, label: str = "") -> Span:
        """Return the tokens of `doc` that cover the characters from `start` to `end`, as a span."""
        span = doc.char_span(start, end, label, alignment_mode="expand")  # tokens may have merged
        assert span is not None
        return span

    relations = []
    for (head, label, tail, score), evidence in _iter_stored_relations(doc):
        relation = SpanRelation(get_span(*head), label, get_span(*tail), score)
        relation.evidence = tuple(get_span(*offsets) for offsets in evidence)
        relations.append(relation)
    return relations
