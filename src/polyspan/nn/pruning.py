"""Structured pruning of a trained model to a student that approximates it before any training.

The importance of an attention head or a neuron is the first-order Taylor estimate of the change in
the loss when it is removed (Molchanov et al., 2019). The remaining weights are refitted to the
teacher's states by least squares, block by block. The fit also absorbs the adapters and the context
layer.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from polyspan.nn.attention import build_padding_mask
from polyspan.nn.encoders.student import StudentBlock, StudentEncoder
from polyspan.nn.encoders.transformer import TransformerEncoder
from polyspan.nn.model import JointModel

# Neurons are kept in groups of this fraction of the width. That is 64 in a base model, which fills
# the tiles of the int8 kernels.
_NEURON_GROUP_RATIO = 1 / 12
_RIDGE_PENALTY = 0.05
_ENTITY_WORD_WEIGHT = 4  # added to a word's sample weight of 1 if the word is inside an entity


class KeepRatios(NamedTuple):
    """The fractions of the teacher's blocks, attention heads and neurons that a student keeps."""

    blocks: float
    heads: float
    neurons: float


@dataclass
class _TeacherBlock:
    """An attention or feed-forward sublayer of the teacher, with its calibration statistics."""

    inputs: Sequence[Any]  # the query, key and value projections, or the first feed-forward layer
    output: nn.Linear
    norm: nn.LayerNorm
    unit_width: int  # the width of an attention head, or 1 for a neuron
    importance: Any = 0  # [units]
    norm_inputs: list[Tensor] = field(default_factory=list)  # [pieces, width] for each batch

    @property
    def is_attention(self) -> bool:
        """Whether the units are attention heads and not neurons."""
        return len(self.inputs) > 1

    def compute_output_states(self) -> Tensor:
        """Return the block's output [pieces, width]: `norm` of all recorded `norm_inputs`."""
        normalized: Tensor = self.norm(torch.cat(self.norm_inputs).float())
        return normalized


class _CalibrationBatch(NamedTuple):
    """The teacher's inputs and outputs on a batch."""

    vectors: Tensor  # [windows, pieces, input width]
    piece_mask: Tensor  # [windows, pieces], false for padding
    pooling: Tensor  # [windows, words, pieces]
    word_mask: Tensor  # [windows, words], false for padding and the special pieces
    word_states: Tensor  # [unmasked words, width], the input of the heads
    word_weights: Tensor  # [windows, words], the sample weights of the least-squares fits


def is_prunable(model: JointModel) -> bool:
    """Return whether `model` has a BERT-like GELU encoder with no word-level layers.

    Its embeddings must also be as wide as its hidden states.
    """
    encoder = model.encoder
    return (
        isinstance(encoder, TransformerEncoder)
        and encoder.architecture.has_bert_layers
        and encoder.input_width == encoder.width
        and encoder.backbone.config.hidden_act == "gelu"
        and not encoder.has_word_layers
    )


def prune_to_student(
    teacher: JointModel, loss_functions: Iterable[Callable[[], Tensor]], keep_ratios: KeepRatios
) -> JointModel:
    """Return a trainable copy of `teacher` with only its most important heads and neurons.

    `keep_ratios` gives the fractions to keep. The remaining weights are refitted to the teacher's
    states. Each of `loss_functions` runs `teacher` on one calibration batch and returns its scalar
    loss.
    """
    encoder = teacher.encoder
    assert isinstance(encoder, TransformerEncoder | StudentEncoder)
    teacher_blocks = list(_iter_teacher_blocks(encoder))
    batches = _collect_statistics(teacher, teacher_blocks, loss_functions)
    with torch.no_grad():
        kept_units = _select_units(teacher_blocks, keep_ratios)
        blocks = [_prune_block(teacher_blocks[index], units) for index, units in kept_units.items()]
        positions, norm = _copy_embedding_layer(encoder)
        student = StudentEncoder(encoder.embed_pieces, positions, norm, blocks, teacher.width)
        student.to(batches[0].vectors.device)
        _refit_student(student, teacher_blocks, list(kept_units), batches)
    return teacher.copy_with_student(student).requires_grad_()


def _copy_embedding_layer(
    encoder: TransformerEncoder | StudentEncoder,
) -> tuple[Tensor, nn.LayerNorm]:
    """Copy the position embeddings of `encoder`, with token type 0 added, and their LayerNorm."""
    if isinstance(encoder, StudentEncoder):
        return encoder.positions.clone(), copy.deepcopy(encoder.norm)
    layer = encoder.backbone.embeddings
    start = layer.padding_idx + 1 if encoder.architecture.skips_padding_position else 0
    positions = layer.position_embeddings.weight[start:] + layer.token_type_embeddings.weight[0]
    return positions, copy.deepcopy(layer.LayerNorm)


def _iter_teacher_blocks(encoder: Any) -> Iterator[_TeacherBlock]:
    """Yield the attention and feed-forward sublayers of the BERT-like or student `encoder`."""
    if isinstance(encoder, StudentEncoder):
        for block in encoder.blocks:
            assert isinstance(block, StudentBlock)
            unit_width = block.output.in_features // block.head_count if block.head_count else 1
            yield _TeacherBlock(list(block.inputs), block.output, block.norm, unit_width)
        return
    for layer in encoder.backbone.encoder.layer:
        attention, output = layer.attention.self, layer.attention.output
        inputs = attention.query, attention.key, attention.value
        yield _TeacherBlock(inputs, output.dense, output.LayerNorm, attention.attention_head_size)
        output = layer.output
        yield _TeacherBlock([layer.intermediate.dense], output.dense, output.LayerNorm, 1)


def _collect_statistics(
    teacher: JointModel,
    blocks: Sequence[_TeacherBlock],
    loss_functions: Iterable[Callable[[], Tensor]],
) -> list[_CalibrationBatch]:
    """Call each of `loss_functions`, and return the inputs and outputs of `teacher` in each call.

    Each of `blocks` is updated in place: `importance` accumulates |centered activation * gradient|
    for each head or neuron, and `norm_inputs` gets the inputs of its LayerNorm.
    """
    activations: dict[nn.Module, Any] = {}

    def record_activations(module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        """Store `inputs[0]` in `activations[module]` or, for `teacher`, (`inputs`, `output`)."""
        activations[module] = (inputs, output) if module is teacher else inputs[0]

    def require_input_gradient(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Return `inputs` with the first as a leaf that requires a gradient.

        Gradients then reach the frozen layers below the first adapter.
        """
        return inputs[0].detach().requires_grad_(), *inputs[1:]

    batches = []
    # cuDNN's LSTM computes no gradients outside training mode.
    with ExitStack() as hooks, torch.backends.cudnn.flags(enabled=False):
        hooks.enter_context(teacher.register_forward_pre_hook(require_input_gradient))
        layers = [layer for block in blocks for layer in (block.output, block.norm)]
        for module in (teacher, *layers):
            hooks.enter_context(module.register_forward_hook(record_activations))
        for compute_loss in loss_functions:
            loss = compute_loss()
            batches.append(batch := _build_calibration_batch(teacher, *activations[teacher]))
            gradients = torch.autograd.grad(loss, [activations[block.output] for block in blocks])
            for block, gradient in zip(blocks, gradients, strict=True):
                values = activations[block.output].detach()
                # Values are centered, because a bias can replace the mean of a removed unit.
                centered = values - values[batch.piece_mask].mean(dim=0)
                changes = (centered * gradient).sum(dim=1).float()
                block.importance += changes.unflatten(1, (-1, block.unit_width)).sum(2).abs().sum(0)
                block.norm_inputs.append(activations[block.norm].detach()[batch.piece_mask].half())
    return batches


def _build_calibration_batch(
    teacher: JointModel, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> _CalibrationBatch:
    """Return the `inputs` and `outputs` of one `teacher.forward` call, with masks and weights.

    The word mask excludes padding and the special first and last positions. A word's sample weight
    is 1 + `_ENTITY_WORD_WEIGHT` * its probability of being inside an entity.
    """
    vectors, piece_counts, pooling, word_counts = inputs
    states, scores = (output.detach() for output in outputs)
    word_mask = build_padding_mask(states, word_counts - 1)
    word_mask[:, 0] = False
    word_weights = torch.ones_like(word_mask, dtype=states.dtype)
    if teacher.entities:
        entity_probabilities = teacher.entities.compute_entity_probabilities(scores) * word_mask
        word_weights += _ENTITY_WORD_WEIGHT * entity_probabilities
    piece_mask = build_padding_mask(vectors, piece_counts)
    return _CalibrationBatch(
        vectors.detach(), piece_mask, pooling, word_mask, states[word_mask], word_weights
    )


def _select_units(blocks: Sequence[_TeacherBlock], keep_ratios: KeepRatios) -> dict[int, Tensor]:
    """Return the sorted indices of the heads or neurons to keep, by their index in `blocks`.

    Units compete across all blocks of their kind. While there are more blocks than `keep_ratios`
    allows, the block whose selected units have the least total importance is dropped.
    """
    neuron_group_size = max(1, round(blocks[0].output.out_features * _NEURON_GROUP_RATIO))
    kept_units = {}
    for is_attention, keep_ratio in ((True, keep_ratios.heads), (False, keep_ratios.neurons)):
        rankings = {
            index: block.importance.sort(descending=True)
            for index, block in enumerate(blocks)
            if block.is_attention == is_attention
        }
        group_size = 1 if is_attention else neuron_group_size
        unit_count = sum(len(ranking.values) for ranking in rankings.values())
        group_count = max(1, round(keep_ratio * unit_count / group_size))
        max_block_count = max(1, round(keep_ratios.blocks * len(rankings)))
        while True:
            candidates = [ranking.values[::group_size] for ranking in rankings.values()]
            importance = pad_sequence(candidates, batch_first=True, padding_value=-1)
            best = importance.flatten().topk(min(group_count, sum(map(len, candidates)))).indices
            if len(rankings) <= max_block_count:
                break
            selected = torch.zeros_like(importance).put(best, importance.take(best))
            del rankings[list(rankings)[int(selected.sum(dim=1).argmin())]]
        counts = torch.bincount(best // importance.shape[1], minlength=len(rankings)).tolist()
        for (index, ranking), count in zip(rankings.items(), counts, strict=True):
            if count:
                kept_units[index] = ranking.indices[: count * group_size].sort().values
    return dict(sorted(kept_units.items()))


def _prune_block(source: _TeacherBlock, unit_indices: Tensor) -> StudentBlock:
    """Return a block with a copy of the heads or neurons `unit_indices` [units] of `source`.

    The output bias and the LayerNorm are not copied.
    """
    offsets = torch.arange(source.unit_width, device=unit_indices.device)
    rows = (unit_indices[:, None] * source.unit_width + offsets).flatten()
    head_count = len(unit_indices) if source.is_attention else 0
    block = StudentBlock(source.output.out_features, len(rows), head_count, source.norm.eps)
    for layer, source_layer in zip(block.inputs, source.inputs, strict=True):
        layer.load_state_dict(
            {"weight": source_layer.weight[rows], "bias": source_layer.bias[rows]}
        )
    block.output.weight.copy_(source.output.weight[:, rows])
    return block


def _refit_student(
    student: StudentEncoder,
    teacher_blocks: Sequence[_TeacherBlock],
    block_indices: Sequence[int],
    batches: Sequence[_CalibrationBatch],
) -> None:
    """Fit the output layers and norms of `student` to the teacher's states on `batches`, in order.

    `block_indices` gives the index in `teacher_blocks` of each of the student's blocks.
    """

    def iter_padded(states: Tensor) -> Iterator[tuple[Tensor, _CalibrationBatch]]:
        """Yield each batch's rows of `states` [pieces, width], zero-padded, and the batch.

        The padded shape is [windows, pieces, width].
        """
        chunks = torch.split(states, [int(batch.piece_mask.sum()) for batch in batches])
        for chunk, batch in zip(chunks, batches, strict=True):
            yield torch.zeros_like(batch.vectors).index_put([batch.piece_mask], chunk), batch

    states = torch.cat(
        [student.add_positions(batch.vectors)[batch.piece_mask] for batch in batches]
    )
    piece_weights = torch.cat(
        [
            ((batch.pooling > 0) * batch.word_weights[..., None]).amax(dim=1)[batch.piece_mask]
            for batch in batches
        ]
    )
    next_indices = [*block_indices[1:], len(teacher_blocks)]
    for block, index, next_index in zip(student.blocks, block_indices, next_indices, strict=True):
        assert isinstance(block, StudentBlock)
        inner_states = torch.cat(
            [
                block.compute_inner_states(padded, batch.piece_mask[:, None, None])[
                    batch.piece_mask
                ]
                for padded, batch in iter_padded(states)
            ]
        )
        residuals = torch.cat(teacher_blocks[index].norm_inputs).float() - states
        _fit_linear(block.output, inner_states, residuals, piece_weights)
        norm_inputs = states + block.output(inner_states)
        # The norm also approximates the dropped blocks that follow this one.
        _fit_norm(block.norm, norm_inputs, teacher_blocks[next_index - 1].compute_output_states())
        states = block.norm(norm_inputs)
    word_states = torch.cat(
        [(batch.pooling @ padded)[batch.word_mask] for padded, batch in iter_padded(states)]
    )
    student.output.weight.zero_()
    word_weights = torch.cat([batch.word_weights[batch.word_mask] for batch in batches])
    targets = torch.cat([batch.word_states for batch in batches])
    _fit_linear(student.output, word_states, targets, word_weights)


def _fit_linear(layer: nn.Linear, inputs: Tensor, targets: Tensor, sample_weights: Tensor) -> None:
    """Fit `layer` to map `inputs` [rows, in] to `targets` [rows, out], by ridge regression.

    Rows are weighted by `sample_weights` [rows]. The penalty is on the change of the weights.
    """
    normalized_weights = sample_weights / sample_weights.sum()
    mean = normalized_weights @ inputs
    centered = inputs - mean
    weighted = (centered * sample_weights[:, None]).T
    gram = weighted @ centered
    residual = weighted @ targets - gram @ layer.weight.T
    variances = gram.diagonal()
    variances += _RIDGE_PENALTY * (variances + variances.median()) + 1e-6
    layer.weight += torch.linalg.solve(gram, residual).T
    layer.bias.copy_(normalized_weights @ targets - layer.weight @ mean)


def _fit_norm(norm: nn.LayerNorm, inputs: Tensor, targets: Tensor) -> None:
    """Set the weight and bias of `norm` so that its output on `inputs` resembles `targets`.

    Both are [rows, width]. Each channel gets the mean and standard deviation of `targets`, and a
    positive correlation with it.
    """
    normalized = nn.functional.layer_norm(inputs, norm.normalized_shape, eps=norm.eps)
    std, mean = torch.std_mean(normalized, dim=0)
    target_std, target_mean = torch.std_mean(targets, dim=0)
    signs = ((normalized - mean) * targets).sum(dim=0).sign()
    norm.weight.copy_(signs * target_std / std.clamp_min(1e-6))
    norm.bias.copy_(target_mean - norm.weight * mean)
