"""The extractor: the public object that streams documents through the inference stages."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import numpy as np

from polyspan.core.document import Document
from polyspan.core.errors import DataError, OptionError
from polyspan.core.progress import Progress
from polyspan.engines.protocol import Engine
from polyspan.inference.chunking import PassagePlanner, iter_chunks
from polyspan.inference.options import ExtractionOptions, GazetteerSource
from polyspan.inference.passage_prediction import PassagePredictor
from polyspan.inference.pickling import load_cached_extractor
from polyspan.inference.predictions import Prediction
from polyspan.inference.refinement import build_refinement_stages, predict_with_refinement
from polyspan.inference.routing import StudentRouter
from polyspan.storage.manifest import Manifest
from polyspan.storage.saved_model import STUDENT_ENCODER_KEY
from polyspan.text.batches import stack_windows
from polyspan.text.subwords import Tokenizer
from polyspan.text.windows import Window


class Extractor:
    """A loaded model that extracts entities and relations. `polyspan.load` returns one.

    Threads may share an extractor, and it can be pickled. `schema` lists its labels.
    """

    def __init__(
        self,
        manifest: Manifest,
        get_tokenizer: Callable[[Document], Tokenizer],
        engine: Engine,
        identity: str = "",
        progress: Progress | None = None,
        name: str = "",
        student_router: StudentRouter | None = None,
    ) -> None:
        """Run the model that `manifest` describes on `engine`, with `get_tokenizer`'s tokenizers.

        Extractors with an equal `identity` give equal results. `name` appears in reports,
        `progress` receives notes, and `student_router` selects the student's passages.
        """
        self.schema = manifest.schema
        self.engine = engine
        self.name = name
        self._model_identity = identity
        self._options = ExtractionOptions()
        self.opener: Callable[[], Extractor] | None = None  # loads it again in another process
        self._encoder_keys = (None, STUDENT_ENCODER_KEY) if student_router else (None,)
        self._planner = PassagePlanner(manifest, get_tokenizer, progress)
        self._predictor = PassagePredictor(manifest, engine, student_router)
        self._stages = build_refinement_stages(manifest, self._predictor)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the loader, identity and options instead of the model, or raise TypeError."""
        if self.opener is None:
            raise TypeError("Only an extractor from polyspan.load can be pickled.")
        return _restore_extractor, (self.opener, self._model_identity, self._options)

    @property
    def identity(self) -> str:
        """A string that is equal for extractors that give equal results."""
        return self._model_identity + self._options.identity

    def configure(
        self,
        *,
        labels: Collection[str] | None = None,
        relation_labels: Collection[str] | None = None,
        threshold: float | None = None,
        gazetteer: GazetteerSource | None = None,
    ) -> Extractor:
        """Return a copy that shares this model and uses the given options by default.

        `labels` and `relation_labels` select among the model's labels. A relation is dropped with
        either of its entities. `threshold` is the lowest score of a returned entity or relation; it
        replaces the model's relation threshold, so a low value returns more relations. `gazetteer`
        is a CSV file or a mapping of known names to labels, which join the predicted entities.

        Raises OptionError for an unknown label or a threshold outside 0 to 1.
        """
        options = self._options.override(self.schema, labels, relation_labels, threshold, gazetteer)
        return self._copy_with_options(options)

    def __call__(
        self,
        text: str | Document,
        *,
        given_entities: bool = False,
        labels: Collection[str] | None = None,
        relation_labels: Collection[str] | None = None,
        threshold: float | None = None,
        gazetteer: GazetteerSource | None = None,
    ) -> Document:
        """Return `text` as a document with its entities and relations.

        With `given_entities`, a document keeps its entities, and only relations are predicted. See
        `configure` for `labels`, `relation_labels`, `threshold` and `gazetteer`.
        """
        extractor = self.configure(
            labels=labels, relation_labels=relation_labels, threshold=threshold, gazetteer=gazetteer
        )
        (document,) = extractor.pipe([text], given_entities=given_entities)
        return document

    def pipe(
        self,
        texts: Iterable[str | Document],
        *,
        given_entities: bool = False,
        labels: Collection[str] | None = None,
        relation_labels: Collection[str] | None = None,
        threshold: float | None = None,
        gazetteer: GazetteerSource | None = None,
        on_done: Callable[[int], None] | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> Iterator[Document]:
        """Yield each of `texts` as a document with its entities and relations, lazily and in order.

        With `given_entities`, a document keeps its entities, and only relations are predicted. See
        `configure` for `labels`, `relation_labels`, `threshold` and `gazetteer`.
        `on_done` receives the number of characters finished since its last call, also within a
        long document. `on_step` is called before each bounded unit of work, possibly from a worker
        thread. It may block to pause the extraction, or raise to cancel it.
        """
        if isinstance(texts, str):
            raise OptionError("pipe takes many texts, but got one string. Call extractor(text).")
        options = self._options.override(self.schema, labels, relation_labels, threshold, gazetteer)
        has_relations = bool(self.schema.pair_classes)
        if given_entities and not has_relations:
            raise OptionError("The model predicts no relations, so it cannot use given_entities.")
        given_entities = given_entities or not self.schema.entity_labels
        if given_entities and options.gazetteer:
            raise OptionError(
                "A gazetteer adds to predicted entities, but the entities are given. Leave it out."
            )
        documents = (
            self.check(text, number, given_entities=given_entities)
            for number, text in enumerate(texts, 1)
        )
        results = self._copy_with_options(options).predict_documents(
            documents,
            predict_entities=not given_entities,
            relate_given=given_entities,
            on_done=on_done,
            on_step=on_step,
        )
        return (
            options.select_annotations(
                prediction.to_document(
                    source, given_entities=given_entities, with_relations=has_relations
                ),
                given_entities=given_entities,
            )
            for source, prediction in results
        )

    def check(self, text: object, number: int = 1, *, given_entities: bool = False) -> Document:
        """Return `text` as a document, or raise the DataError that `pipe` would raise for it.

        `number` identifies it in the message. With `given_entities`, it must have entities.
        """
        document = Document(text) if isinstance(text, str) else text
        if not isinstance(document, Document):
            raise DataError(
                f"Text {number} is {text!r:.60}. Expected a string or a polyspan.Document."
            )
        if document.entities is None and (given_entities or not self.schema.entity_labels):
            name = number if document.id is None else repr(document.id)
            location = document.place or f"Document {name}"
            raise DataError(
                f"{location}: it has no entities to find relations between. Add its 'entities', "
                "or use a model that predicts entities."
            )
        if document.language:
            self._planner.get_tokenizer(document)
        return document

    def warm_up(self) -> None:
        """Open the encoder sessions now, so that the first requests do not wait for them."""
        word_bounds = np.array([[0, 1], [1, 2], [2, 3]])
        batch = stack_windows([Window(np.zeros(3, np.int64), word_bounds, slice(1, 2))])
        for encoder_key in self._encoder_keys:
            for use_all_threads in (True, False):
                self.engine.encode(batch, encoder_key, use_all_threads=use_all_threads)

    def predict_documents(
        self,
        documents: Iterable[Document],
        *,
        predict_entities: bool,
        relate_given: bool,
        on_done: Callable[[int], None] | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[Document, Prediction]]:
        """Yield each of `documents` with its prediction, holding one chunk of passages at a time.

        One encoder pass gives entities and their relations if `predict_entities`, and the relations
        between the document's entities if `relate_given`. See `pipe` for `on_done` and `on_step`.
        """
        plan_passages = partial(
            self._planner.plan_passages,
            options=self._options,
            predict_entities=predict_entities,
            relate_given=relate_given,
        )
        for chunk in iter_chunks(documents, plan_passages, on_step):
            predictions = predict_with_refinement(
                self._predictor, self._stages, chunk.tasks, on_step
            )
            for target, prediction in zip(chunk.targets, predictions, strict=True):
                target.extend(prediction)
            yield from chunk.finished
            if on_done:
                on_done(chunk.char_count)

    def _copy_with_options(self, options: ExtractionOptions) -> Extractor:
        """Return a shallow copy that uses `options`, or this extractor if it already uses them."""
        if options is self._options:
            return self
        extractor = object.__new__(type(self))  # copy.copy would go through __reduce__
        vars(extractor).update(vars(self), _options=options)
        return extractor


def _restore_extractor(
    load: Callable[[], Extractor], identity: str, options: ExtractionOptions
) -> Extractor:
    """Unpickle an extractor: return the process's cached result of `load`, with `options`.

    Raise ModelError if the loaded model does not have `identity`.
    """
    extractor: Extractor = load_cached_extractor(load, identity)
    return extractor._copy_with_options(options)
