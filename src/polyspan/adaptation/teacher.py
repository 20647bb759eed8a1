"""The teacher: a trained model that gives soft pseudo-labels to unlabeled passages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from polyspan.adaptation.label_consistency import refine_entity_labels
from polyspan.adaptation.sampling import Passages
from polyspan.config import AdaptOptions
from polyspan.core.progress import Progress
from polyspan.core.schema import Mention
from polyspan.decoding.entities import ENTITY_DECODERS
from polyspan.decoding.pairs import iter_pair_groups
from polyspan.decoding.protocol import EntityDecoder, WordConstraints
from polyspan.engines.batching import EncoderOutput, encode_passages
from polyspan.engines.protocol import Engine, FloatArray
from polyspan.engines.torch import Network, supports_bfloat16
from polyspan.inference.loading import load_extractor
from polyspan.nn.factory import TransformerEncoderFactory, restore_model
from polyspan.storage.manifest import Manifest
from polyspan.storage.saved_model import SavedModel
from polyspan.text.examples import Example
from polyspan.text.passages import join_sentences
from polyspan.text.windows import WindowSplitter
from polyspan.training.example_building import PseudoLabeledExample
from polyspan.training.validation import DEFAULT_RELATION_THRESHOLD


@dataclass
class Teacher:
    """A saved model, as a trainable `network` and as an `engine` that computes pseudo-labels."""

    network: Network
    engine: Engine  # `network` itself, or the faster int8 ONNX engine while the weights are equal
    saved_model: SavedModel
    window_splitter: WindowSplitter
    options: AdaptOptions

    @classmethod
    def restore(
        cls,
        encoder_factory: TransformerEncoderFactory,
        saved_model: SavedModel,
        device: torch.device,
        options: AdaptOptions,
    ) -> Self:
        """Load `saved_model` on `device`, with an encoder from `encoder_factory`, for `options`."""
        manifest, model = saved_model.manifest, restore_model(encoder_factory, saved_model)
        network = Network(model, manifest.schema, device, bfloat16=supports_bfloat16(device))
        window_splitter = WindowSplitter(encoder_factory.tokenizer, manifest.config.window_pieces)
        engine = load_extractor(saved_model.directory).engine if device.type == "cpu" else network
        return cls(network, engine, saved_model, window_splitter, options)

    @property
    def manifest(self) -> Manifest:
        """The manifest of the saved model."""
        return self.saved_model.manifest

    def label_passages(
        self, passages: Passages, progress: Progress, *, keep_states: bool = False
    ) -> list[PseudoLabeledExample]:
        """Return the sentences of `passages`, which share one language, with soft pseudo-labels.

        Progress is reported to `progress`. `keep_states` adds the word states, for distillation.
        """
        inputs = (
            (
                self.window_splitter(join_sentences([example.sentence for example in passage])),
                passage[0].language,
            )
            for passage in passages
        )
        config, decoder = self.manifest.config, None
        if labels := self.manifest.schema.entity_labels:
            build_decoder = ENTITY_DECODERS[config.entity_head]
            decoder = build_decoder(labels, self.engine.get_entity_head_weight)
        by_passage = {}
        for outputs in encode_passages(self.engine, inputs, equal_words=config.has_word_layers):
            for index, output in outputs.items():
                sentence_outputs = output.split(example.sentence for example in passages[index])
                by_passage[index] = [
                    self._label_sentence(example, sentence_output, decoder, keep_states)
                    for example, sentence_output in zip(
                        passages[index], sentence_outputs, strict=True
                    )
                ]
            progress.advance(len(by_passage) / len(passages), "labeling")
        sentences = [sentence for index in range(len(passages)) for sentence in by_passage[index]]
        examples = [example for example, _ in sentences]
        if not decoder or not examples:
            return examples
        constraints = [sentence_constraints for _, sentence_constraints in sentences]
        return refine_entity_labels(examples, constraints, decoder, self.options)

    def _label_sentence(
        self,
        example: Example,
        output: EncoderOutput,
        decoder: EntityDecoder | None,
        keep_states: bool,
    ) -> tuple[PseudoLabeledExample, WordConstraints]:
        """Return `example` with soft labels from `output`, and the constraints on its mentions.

        Relations are labeled between the mentions that `decoder` finds, or else the given ones.
        """
        constraints = WordConstraints(output.unreadable_words, example.joined_words)
        mentions = example.mentions
        if decoder and self.manifest.schema.pair_classes:
            (predicted,) = decoder.decode_mentions([output.entity_scores.copy()], [constraints])
            mentions = [mention for mention, _ in predicted]
        labeled = PseudoLabeledExample(
            example.sentence,
            mentions,
            flat_mentions=None,
            pair_labels=None,
            annotated_labels=None,
            document_index=example.document_index,
            language=example.language,
            teacher_tag_logits=output.entity_scores,
            teacher_pair_logits=self._compute_pair_logits(output.states, mentions),
            teacher_states=output.states.astype(np.float16) if keep_states else None,
        )
        return labeled, constraints

    def _compute_pair_logits(self, states: FloatArray, mentions: Sequence[Mention]) -> FloatArray:
        """Return temperature-sharpened relation logits [candidate pairs, classes] for `mentions`.

        `states` [words, width] are their sentence's. There are no rows if there is no pair or no
        relation head.
        """
        schema = self.manifest.schema
        if len(mentions) < 2 or not schema.pair_classes:
            return np.zeros((0, len(schema.pair_classes)), np.float32)
        groups = iter_pair_groups(mentions, len(states), schema)
        logits = np.concatenate(
            [self.engine.classify(states[group.word_indices], group) for group in groups]
        )
        threshold = self.manifest.relation_threshold or DEFAULT_RELATION_THRESHOLD
        return sharpen_relation_logits(logits, self.options.temperature, threshold)


def sharpen_relation_logits(logits: FloatArray, temperature: float, threshold: float) -> FloatArray:
    """Divide `logits` [pairs, classes] by `temperature`, and shift the no-relation logit.

    The shift makes the probability `threshold`, instead of 0.5, the fixed point of the scaling.
    Otherwise relations between `threshold` and 0.5 would be suppressed.
    """
    sharpened = logits / temperature
    sharpened[:, 0] += (1 / temperature - 1) * np.log(threshold / (1 - threshold))
    return sharpened
