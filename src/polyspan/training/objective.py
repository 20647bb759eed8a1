"""The training objective: the sum of the heads' losses on a batch of examples."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from polyspan.engines.torch import Network
from polyspan.nn.model import JointModel
from polyspan.text.batches import stack_windows
from polyspan.text.examples import Example
from polyspan.text.windows import Window
from polyspan.training.example_building import PseudoLabeledExample

_STATE_LOSS_WEIGHT = 0.5  # a teacher's word states carry more information than its labels


def compute_batch_loss(
    network: Network, examples: Sequence[Example], windows: Sequence[Window]
) -> Tensor:
    """Return the scalar loss of `network`, summed over `examples`, which share one language.

    The output words of `windows` must be the words of `examples`, in order. An annotated example
    gets each head's supervised loss, and a pseudo-labeled one gets its distillation loss. If the
    latter has teacher states, their weighted squared error is added.
    """
    model, schema, bfloat16 = network.model, network.schema, network.bfloat16
    assert isinstance(model, JointModel)
    states, scores = _encode_words(network, windows, examples[0].language)
    word_counts = [len(example.sentence.words) for example in examples]
    annotated, pseudo_labeled = {}, {}
    for index, example in enumerate(examples):
        if isinstance(example, PseudoLabeledExample):
            pseudo_labeled[index] = example
        else:
            annotated[index] = example

    loss = states.sum() * 0  # differentiable even if no head has a target in this batch
    teacher_states = [example.teacher_states for example in pseudo_labeled.values()]
    if targets := [array for array in teacher_states if array is not None]:
        loss += _compute_weighted_state_loss(
            states, network.to_tensor(np.concatenate(targets)).float()
        )
    if model.entities:
        sentence_scores = torch.split(scores, word_counts)
        if annotated:
            loss += model.entities.compute_loss(
                [sentence_scores[index] for index in annotated], list(annotated.values()), schema
            ).sum()
        if selected := [index for index, example in pseudo_labeled.items() if example.is_selected]:
            loss += model.entities.compute_distillation_loss(
                [sentence_scores[index] for index in selected],
                [pseudo_labeled[index].teacher_tag_logits for index in selected],
            ).sum()
    if model.relations:
        offsets = list(accumulate(word_counts, initial=0))
        sentences = [(offsets[index], example) for index, example in annotated.items()]
        loss += model.relations.compute_loss(states, sentences, schema, bfloat16=bfloat16)
        soft_labels = [
            (offsets[index], example, example.teacher_pair_logits)
            for index, example in pseudo_labeled.items()
        ]
        loss += model.relations.compute_distillation_loss(
            states, soft_labels, schema, bfloat16=bfloat16
        )
    return loss


def _encode_words(
    network: Network, windows: Sequence[Window], language: str | None
) -> tuple[Tensor, Tensor]:
    """Run `network` on `windows`; return states [words, width] and entity scores [words, scores].

    `language` selects the adapters. Padding is dropped, and where windows overlap, a word is taken
    from the one that outputs it, exactly as in inference.
    """
    states, scores = network.forward(stack_windows(windows), language)
    rows = np.concatenate(
        [
            index * states.shape[1] + np.arange(window.output_words.start, window.output_words.stop)
            for index, window in enumerate(windows)
        ]
    )
    return states.flatten(0, 1)[rows], scores.flatten(0, 1)[rows]


def _compute_weighted_state_loss(states: Tensor, teacher_states: Tensor) -> Tensor:
    """Return `_STATE_LOSS_WEIGHT` times the summed squared error of `states`, normalized.

    The divisor is the mean squared row norm of the target `teacher_states`. Both are
    [words, width].
    """
    squared_error = (states - teacher_states).square().sum()
    return _STATE_LOSS_WEIGHT * squared_error / teacher_states.square().sum(1).mean()
