"""The entity head that is a linear-chain conditional random field (CRF) over BIOES tags."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from polyspan.config import ModelConfig
from polyspan.core.schema import Schema
from polyspan.decoding import bioes
from polyspan.nn.heads.protocol import MASKED_LOGIT, EntityHead, LabelTransfer, match_label_rows
from polyspan.text.examples import Example

_TAGS_PER_LABEL = 4


class CrfHead(EntityHead):
    """A CRF over the valid BIOES paths for the entity labels of `schema`, on states of `width`.

    A sentence is scored as if tag 0 (O) preceded and followed it. `config` is not used.
    """

    transition_mask: Tensor

    def __init__(self, width: int, schema: Schema, config: ModelConfig) -> None:
        super().__init__()
        mask = torch.from_numpy(bioes.build_transition_mask(len(schema.entity_labels)))
        self.output = nn.Linear(width, len(mask))
        self.transitions = nn.Parameter(torch.zeros(mask.shape))
        self.register_buffer("transition_mask", mask, persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        """Return the float32 emissions [..., tags] of `states` [..., width]."""
        with torch.autocast(states.device.type, enabled=False):
            emissions: Tensor = self.output(states)
        return emissions

    def compute_loss(
        self, scores: Sequence[Tensor], examples: Sequence[Example], schema: Schema
    ) -> Tensor:
        """Return [sentences]: the negative log-probability of all tag paths that fit `examples`.

        `scores` holds each example's emissions [words, tags] for the labels of `schema`. An
        unannotated word or label is marginalized out.
        """
        masks = [build_allowed_tag_mask(example, schema) for example in examples]
        return self.compute_masked_loss(scores, masks)

    def compute_masked_loss(
        self, scores: Sequence[Tensor], masks: Sequence[NDArray[np.bool_]]
    ) -> Tensor:
        """Return [sentences]: the negative log-probability of the paths that stay within `masks`.

        `scores` and `masks` hold one [words, tags] for each sentence.
        """
        emissions, allowed, word_counts = _pad_sentences(scores, masks)
        stacked = torch.cat([emissions, emissions.masked_fill(~allowed, MASKED_LOGIT)])
        log_partitions = self._compute_log_partition(stacked, word_counts.repeat(2))
        all_paths, allowed_paths = log_partitions.chunk(2)
        return all_paths - allowed_paths

    def compute_distillation_loss(
        self, scores: Sequence[Tensor], teacher_scores: Sequence[NDArray[np.float32]]
    ) -> Tensor:
        """Return [sentences]: KL(teacher || student) over all paths, with these transitions.

        `scores` and `teacher_scores` hold one array of emissions [words, tags] for each sentence.
        """
        emissions, teacher_emissions, word_counts = _pad_sentences(scores, teacher_scores)
        stacked = torch.cat([emissions, teacher_emissions.requires_grad_()])
        student, teacher = self._compute_log_partition(stacked, word_counts.repeat(2)).chunk(2)
        # The gradient of the log partition function is the marginal probability of each tag.
        (marginals,) = torch.autograd.grad(teacher.sum(), teacher_emissions, retain_graph=True)
        expected_difference = (marginals * (teacher_emissions.detach() - emissions)).sum(dim=(1, 2))
        return expected_difference + student - teacher

    def compute_entity_probabilities(self, scores: Tensor) -> Tensor:
        """Return the softmax probability [...] of any tag but O, from `scores` [..., tags]."""
        return scores.softmax(dim=-1)[..., bioes.OUTSIDE + 1 :].sum(dim=-1)

    def get_decoder_weights(self) -> dict[str, nn.Parameter]:
        """Return the transition scores [from tag, to tag], which Viterbi decoding needs."""
        return {"transitions": self.transitions}

    def plan_label_transfer(
        self, schema: Schema, source_schema: Schema, label_mapping: Mapping[str, str]
    ) -> list[LabelTransfer]:
        """Return which emission rows and transitions to copy: those of O and of matched labels.

        `label_mapping` maps entity labels of `schema` to those of `source_schema`.
        """
        tags, source_tags = match_label_rows(
            schema.entity_labels,
            source_schema.entity_labels,
            label_mapping,
            reserved_row_count=1,
            rows_per_label=_TAGS_PER_LABEL,
        )
        return [
            *(LabelTransfer(weight, tags, source_tags) for weight in self.output.parameters()),
            LabelTransfer(self.transitions, np.ix_(tags, tags), np.ix_(source_tags, source_tags)),
        ]

    def _compute_log_partition(self, emissions: Tensor, word_counts: Tensor) -> Tensor:
        """Return [sentences]: the log-sum-exp of the scores of all valid tag paths.

        This is the forward algorithm on `emissions` [sentences, words, tags], with a matrix product
        per word. `word_counts` [sentences] excludes the padding.
        """
        transition_weights = self.transitions.exp() * self.transition_mask
        incoming = transition_weights[0].clamp_min(1e-30).log()
        prefix_log_partitions = []
        for word_emissions in emissions.unbind(1):
            log_alpha = incoming + word_emissions
            maximum = log_alpha.detach().amax(dim=1, keepdim=True)
            alpha = (log_alpha - maximum).exp()
            incoming = (alpha @ transition_weights).clamp_min(1e-30).log() + maximum
            prefix_log_partitions.append(incoming[:, 0])
        return torch.stack(prefix_log_partitions, dim=1).gather(1, word_counts[:, None] - 1)[:, 0]


def build_allowed_tag_mask(example: Example, schema: Schema) -> NDArray[np.bool_]:
    """Return [words, tags]: the tags of `schema` that are consistent with `example`.

    A word outside every mention may be O, or have any label that `example` is not annotated for.
    """
    labels = schema.entity_labels
    annotated = labels if example.annotated_labels is None else example.annotated_labels
    annotated = () if example.flat_mentions is None else annotated
    is_unannotated = np.repeat([label not in annotated for label in labels], _TAGS_PER_LABEL)
    allowed = np.tile(np.append(True, is_unannotated), (len(example.sentence.words), 1))
    allowed[list(example.unconstrained_word_indices)] = True
    for start, end, label in example.flat_mentions or ():
        allowed[start:end] = False
        allowed[range(start, end), bioes.encode_span(labels.index(label), end - start)] = True
    return allowed


def _pad_sentences(
    scores: Sequence[Tensor], targets: Sequence[NDArray[Any]]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `scores` padded with 0, `targets` padded with 1, and the word counts [sentences].

    Each input has one [words, tags] per sentence, and is stacked to [sentences, words, tags].
    """
    device = scores[0].device
    target_tensors = [torch.as_tensor(target, device=device) for target in targets]
    return (
        pad_sequence(list(scores), batch_first=True),
        pad_sequence(target_tensors, batch_first=True, padding_value=1),
        torch.tensor([len(sentence_scores) for sentence_scores in scores], device=device),
    )
