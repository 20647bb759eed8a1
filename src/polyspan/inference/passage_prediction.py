"""One pass over a set of passages: routing, encoding and decoding."""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np

from polyspan.core.document import Document, Entity, Relation
from polyspan.core.schema import Mention
from polyspan.decoding.entities import ENTITY_DECODERS
from polyspan.decoding.pairs import iter_pair_groups
from polyspan.decoding.protocol import ScoredMention, WordConstraints
from polyspan.decoding.relations import RelationDecoder
from polyspan.engines.batching import EncoderInput, EncoderOutput, encode_passages
from polyspan.engines.protocol import Engine, FloatArray
from polyspan.inference.chunking import PassageTask
from polyspan.inference.predictions import Prediction, round_score
from polyspan.inference.routing import StudentRouter, fit_student_windows
from polyspan.storage.manifest import Manifest
from polyspan.storage.saved_model import STUDENT_ENCODER_KEY
from polyspan.text.affixes import find_footnote_words, find_prefix_words
from polyspan.text.segmentation import Sentence, find_joined_words


class PassagePredictor:
    """Predicts passages with `engine`, which runs the model that `manifest` describes.

    `student_router` selects the passages for the student, if the model has one.
    """

    def __init__(
        self, manifest: Manifest, engine: Engine, student_router: StudentRouter | None
    ) -> None:
        self._schema = schema = manifest.schema
        self._engine = engine
        self._student_router = student_router
        self._has_word_layers = manifest.config.has_word_layers
        if schema.entity_labels:
            create_decoder = ENTITY_DECODERS[manifest.config.entity_head]
            self._entity_decoder = create_decoder(
                schema.entity_labels, engine.get_entity_head_weight
            )
        self._relation_decoder = RelationDecoder(schema, manifest.relation_threshold)

    def route_passage(self, task: PassageTask) -> EncoderInput:
        """Return the windows of `task`'s text, and the key of the encoder that reads them."""
        windows, router = task.window_splitter(task.encoder_text), self._student_router
        if task.force_teacher or router is None or not router.is_in_domain(windows):
            return windows, task.language
        windows = fit_student_windows(windows, task.encoder_text, task.window_splitter)
        return windows, STUDENT_ENCODER_KEY

    def predict_passages(
        self, tasks: Sequence[PassageTask], on_step: Callable[[], None]
    ) -> list[Prediction]:
        """Return a prediction for each of `tasks`. `on_step` precedes each unit of work."""
        predictions: dict[int, Prediction] = {}
        inputs = map(self.route_passage, tasks)
        for outputs in encode_passages(
            self._engine, inputs, equal_words=self._has_word_layers, on_step=on_step
        ):
            decoded = self._decode_passages(
                [tasks[index] for index in outputs], [*outputs.values()], on_step
            )
            predictions.update(zip(outputs, decoded, strict=True))
        return [predictions[index] for index in range(len(tasks))]

    def _decode_passages(
        self,
        tasks: Sequence[PassageTask],
        passage_outputs: Sequence[EncoderOutput],
        on_step: Callable[[], None],
    ) -> Iterator[Prediction]:
        """Yield the entities and relations of each of `tasks`, from its encoder output.

        `passage_outputs` is parallel to `tasks`. Gazetteer names are merged into the entities.
        `on_step` precedes each unit of work.
        """
        outputs_by_task = [
            output.split(task.sentences)
            for task, output in zip(tasks, passage_outputs, strict=True)
        ]
        mentions_by_sentence = iter(self._decode_mentions(tasks, outputs_by_task))
        for task, outputs in zip(tasks, outputs_by_task, strict=True):
            prediction = Prediction()
            for index, (sentence, output) in enumerate(zip(task.sentences, outputs, strict=True)):
                part, relate = (
                    Prediction(),
                    partial(self._predict_relations, task, sentence, output.states),
                )
                if task.predict_entities:
                    scored = next(mentions_by_sentence)
                    typed_mentions = [mention for mention, _ in scored]
                    if known_mentions := task.known_mentions[index]:
                        scored, typed_mentions = self._add_known_mentions(scored, known_mentions)
                    part.entities = [_build_entity(task.source, sentence, *item) for item in scored]
                    mentions = dict(enumerate(typed_mentions))
                    part.relations, part.skipped_pair_count = relate(mentions, on_step)
                    part.unreadable_word_count = _count_unreadable_words(sentence, output)
                if task.given_mentions is not None:
                    mentions = dict(task.given_mentions[index])
                    part.given_relations, part.given_skipped_pair_count = relate(mentions, on_step)
                prediction.extend(part)
            yield prediction

    def _decode_mentions(
        self, tasks: Sequence[PassageTask], outputs_by_task: Sequence[Sequence[EncoderOutput]]
    ) -> list[list[ScoredMention]]:
        """Return the scored mentions of each sentence of the `tasks` that set `predict_entities`.

        `outputs_by_task` has each task's encoder outputs by sentence. The result is one flat list.
        """
        scores, constraints = [], []
        for task, outputs in zip(tasks, outputs_by_task, strict=True):
            for sentence, output in zip(task.sentences, outputs, strict=True):
                if task.predict_entities:
                    scores.append(output.entity_scores)
                    constraints.append(_find_constraints(task.source, sentence, output))
        return self._entity_decoder.decode_mentions(scores, constraints) if scores else []

    def _add_known_mentions(
        self, predicted: Sequence[ScoredMention], known_mentions: Collection[Mention]
    ) -> tuple[list[ScoredMention], list[Mention]]:
        """Merge gazetteer names into `predicted`. A name wins unless a longer mention contains it.

        Also returns the mentions for the relation head, where a label that the head does not know
        is replaced by the one predicted for the same words.
        """
        by_word = {word: item for item in predicted for word in range(*item[0][:2])}
        scores, relation_types = dict(predicted), {}
        for known in known_mentions:
            overlapping = {by_word[word][0] for word in range(*known[:2]) if word in by_word}
            for mention in overlapping:
                if mention[:2] == known[:2] and known.label not in self._schema.argument_labels:
                    relation_types[known] = mention
            if not any(_is_strict_superspan(mention, known) for mention in overlapping):
                for mention in overlapping:
                    scores.pop(mention, None)
                scores[known] = 1.0
        merged = sorted(scores.items())
        return merged, [relation_types.get(mention, mention) for mention, _ in merged]

    def _predict_relations(
        self,
        task: PassageTask,
        sentence: Sentence,
        states: FloatArray,
        mentions: Mapping[int, Mention],
        on_step: Callable[[], None],
    ) -> tuple[list[Relation], int]:
        """Return the relations among `mentions`, and the count of pairs too far apart to classify.

        `mentions` is keyed by the entity indices that the relations refer to. `states` [words,
        width] encodes `sentence`. `task` gives the threshold, and `on_step` precedes each group of
        pairs.
        """
        if (
            len(mentions) < 2
            or not self._schema.pair_classes
            or task.options.relation_labels == frozenset()
        ):
            return [], 0
        entity_indices, decoder = np.array(list(mentions)), self._relation_decoder
        relations: list[Relation] = []
        evidence = ((sentence.words[0][0], sentence.words[-1][1]),)
        skipped_count = math.comb(len(mentions), 2)
        for group in iter_pair_groups(list(mentions.values()), len(states), self._schema):
            on_step()
            skipped_count -= len(group.pair_indices)
            is_allowed = decoder.get_allowed_classes(group.type_ids[group.pair_indices])
            if is_allowed[:, 1:].any():
                logits = self._engine.classify(states[group.word_indices], group)
                pairs = entity_indices[group.mention_indices[group.pair_indices]]
                relations += (
                    replace(relation, score=round_score(relation.score), evidence=evidence)
                    for relation in decoder(
                        np.where(is_allowed, logits, -np.inf), pairs, task.options.threshold
                    )
                )
        return relations, skipped_count


def _find_constraints(
    source: Document, sentence: Sentence, output: EncoderOutput
) -> WordConstraints:
    """Return the words of `sentence` that restrict where entities can be decoded.

    They are the unreadable words of `output` and footnote marks, the non-initial parts of
    `source.words`, and attached prefixes.
    """
    return WordConstraints(
        excluded_words=[*output.unreadable_words, *find_footnote_words(sentence)],
        joined_words=find_joined_words(sentence, source.words) if source.words else (),
        prefix_words=find_prefix_words(sentence),
    )


def _build_entity(source: Document, sentence: Sentence, mention: Mention, score: float) -> Entity:
    """Convert `mention`, in words of `sentence`, to an entity in character offsets of `source`.

    `score` is rounded. If `source` has pages, `extra["page"]` is the one-based page number.
    """
    start, end = sentence.words[mention.start_word][0], sentence.words[mention.end_word - 1][1]
    extra = {}
    if source.page_spans:
        extra["page"] = max(1, bisect_right(source.page_spans, start, key=itemgetter(0)))
    return Entity(start, end, mention.label, source.text[start:end], round_score(score), extra)


def _is_strict_superspan(outer: Mention, inner: Mention) -> bool:
    """Return whether `outer` covers all words of `inner`, and more."""
    is_covered = outer.start_word <= inner.start_word and inner.end_word <= outer.end_word
    return is_covered and outer[:2] != inner[:2]


def _count_unreadable_words(sentence: Sentence, output: EncoderOutput) -> int:
    """Count the words of `sentence` that `output` lists as not tokenizable, except symbols.

    Symbols are rarely part of an entity.
    """
    starts = (sentence.words[index][0] for index in output.unreadable_words)
    return sum(sentence.text[start].isalnum() for start in starts)
