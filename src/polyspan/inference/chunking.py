"""Splits a stream of documents into passages, and groups those into chunks of bounded size."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat, tee
from operator import itemgetter

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.progress import Progress
from polyspan.core.schema import Mention
from polyspan.inference.options import ExtractionOptions
from polyspan.inference.predictions import Prediction
from polyspan.inference.routing import LanguageRouter
from polyspan.storage.manifest import Manifest
from polyspan.text.passages import group_passages, join_sentences
from polyspan.text.segmentation import Sentence, assign_mentions, segment_document
from polyspan.text.subwords import Tokenizer
from polyspan.text.windows import WindowSplitter

_CHUNK_WORDS = 32_768  # the read-ahead that fills batches with windows of equal length
_CHUNK_CHARS = 2_000_000
_CHUNK_DOCUMENTS = 4096


@dataclass(slots=True, kw_only=True)
class PassageTask:
    """One passage to predict, with everything that encoding and decoding it needs."""

    source: Document
    sentences: Sequence[Sentence]
    encoder_text: Sentence  # the sentences joined, and possibly truecased
    window_splitter: WindowSplitter
    language: str | None  # selects the generated adapters
    predict_entities: bool
    given_mentions: Sequence[Mapping[int, Mention]] | None  # by sentence, then by entity index
    known_mentions: Sequence[Collection[Mention]]  # by sentence, from the gazetteer
    options: ExtractionOptions
    force_teacher: bool = False


@dataclass
class Chunk:
    """Consecutive passages that are batched together. A document may span several chunks."""

    tasks: list[PassageTask] = field(default_factory=list)
    targets: list[Prediction] = field(default_factory=list)  # each task's document's prediction
    finished: list[tuple[Document, Prediction]] = field(default_factory=list)  # end in this chunk
    word_count: int = 0
    char_count: int = 0

    @property
    def is_full(self) -> bool:
        """Whether the chunk has reached its limit of words, characters or documents."""
        return (
            self.word_count >= _CHUNK_WORDS
            or self.char_count >= _CHUNK_CHARS
            or len(self.finished) >= _CHUNK_DOCUMENTS
        )


class PassagePlanner:
    """Turns a document into passage tasks for the model that `manifest` describes.

    `get_tokenizer` returns a document's tokenizer. `progress` is told of unknown languages.
    """

    def __init__(
        self,
        manifest: Manifest,
        get_tokenizer: Callable[[Document], Tokenizer],
        progress: Progress | None,
    ) -> None:
        self._config = manifest.config
        self._get_tokenizer = get_tokenizer
        self._choose_language = LanguageRouter(manifest.languages, progress)

    def get_tokenizer(self, document: Document) -> Tokenizer:
        """Return the tokenizer for `document`, or raise DataError if its language has none."""
        try:
            return self._get_tokenizer(document)
        except DataError as error:
            raise DataError(f"{document.place or 'A document'}: {error}") from None

    def plan_passages(
        self,
        document: Document,
        *,
        options: ExtractionOptions,
        predict_entities: bool,
        relate_given: bool,
    ) -> Iterator[PassageTask]:
        """Yield the tasks of `document` in order.

        They ask for entities and their relations if `predict_entities`, and for the relations
        between the document's entities if `relate_given`. `options` may have a gazetteer.
        """
        config, tokenizer = self._config, self.get_tokenizer(document)
        window_splitter = WindowSplitter(tokenizer, config.window_pieces)
        language = self._choose_language(document)
        entities = (document.entities or ()) if relate_given else ()
        names = options.gazetteer.find_entities(document.text) if options.gazetteer else ()
        # Given entities may shape the words only if they cannot leak into a prediction.
        all_sentences, copies = tee(
            segment_document(
                document, names if predict_entities else entities, tokenizer.find_word_boundaries
            )
        )
        names_by_sentence = (mentions.values() for _, mentions in assign_mentions(copies, names))
        max_words = repeat(config.passage_words)
        for passage in group_passages(
            assign_mentions(all_sentences, entities), itemgetter(0), max_words
        ):
            sentences, given_mentions = zip(*passage, strict=True)
            if config.entity_markers:
                sentences = tuple(
                    sentence.mark_mentions(mentions.values()) for sentence, mentions in passage
                )
            yield PassageTask(
                source=document,
                sentences=sentences,
                encoder_text=join_sentences(sentences),
                window_splitter=window_splitter,
                language=language,
                predict_entities=predict_entities,
                given_mentions=given_mentions if relate_given else None,
                known_mentions=list(islice(names_by_sentence, len(sentences))),
                options=options,
            )


def iter_chunks(
    documents: Iterable[Document],
    plan_passages: Callable[[Document], Iterable[PassageTask]],
    on_step: Callable[[], None],
) -> Iterator[Chunk]:
    """Yield the tasks that `plan_passages` gives for `documents`, in chunks of bounded size.

    Each chunk also lists the documents that end in it. `on_step` is called for each task. If
    reading fails, the earlier documents are yielded before the error is raised.
    """
    chunk = Chunk()
    try:
        for document in documents:
            prediction, offset = Prediction(), 0
            for task in plan_passages(document):
                on_step()
                if chunk.is_full:
                    yield chunk
                    chunk = Chunk()
                chunk.tasks.append(task)
                chunk.targets.append(prediction)
                chunk.word_count += len(task.encoder_text.words)
                start, offset = offset, task.encoder_text.words[-1][1]
                chunk.char_count += offset - start
            chunk.char_count += len(document.text) - offset
            chunk.finished.append((document, prediction))
            if chunk.is_full:
                yield chunk
                chunk = Chunk()
    except Exception:
        yield chunk
        raise
    yield chunk
