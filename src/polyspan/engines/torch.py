"""The PyTorch engine: a model on its device, for training and for inference on a GPU."""

import ctypes
import platform
import threading
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from polyspan.core.errors import OptionError, summarize_error
from polyspan.core.schema import Schema
from polyspan.core.threads import count_cores
from polyspan.decoding.pairs import PairGroup
from polyspan.engines.protocol import BatchingConfig, EncoderKey, FloatArray
from polyspan.nn.ensemble import Ensemble
from polyspan.nn.model import Encoder, JointModel
from polyspan.storage.saved_model import STUDENT_ENCODER_KEY
from polyspan.text.batches import Batch

# One worker is enough, because PyTorch parallelizes each batch.
_CPU_BATCHING = BatchingConfig(worker_count=1, max_pieces=640, length_step=4)
_GPU_BATCHING = BatchingConfig(worker_count=1, max_pieces=16_384, length_step=32)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MAX_MMAP_THRESHOLD_BYTES = 32 * 2**20


def select_device(name: str | None) -> torch.device:
    """Return the device `name` or, if that is None, the first available of CUDA, MPS and the CPU.

    Raises OptionError if no tensor can be allocated on it.
    """
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise OptionError(
            f"device={name!r} cannot be used ({summarize_error(error):.80}). Expected an available "
            "device: cpu, cuda or mps."
        ) from None


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def move_to_device[Model: nn.Module](
    model: Model, device: torch.device, *, bfloat16: bool
) -> Model:
    """Move `model` to `device`, and return it.

    With `bfloat16`, frozen linear layers are cast here, and not by autocast in every step.
    """
    for module in model.modules():
        if bfloat16 and isinstance(module, nn.Linear) and not module.weight.requires_grad:
            for weight in module.parameters(recurse=False):
                weight.data = weight.data.bfloat16()
    return model.to(device)


def build_encoder_inputs(
    encoder: Encoder, batch: Batch, language: str | None, device: torch.device
) -> list[Tensor]:
    """Set `encoder` to `language`, and return its `forward` arguments for `batch` on `device`.

    They are the piece embeddings, piece counts, pooling matrix and word counts.
    """
    encoder.select_language(language)
    arrays: tuple[NDArray[Any], ...] = batch
    ids, *other_inputs = (torch.from_numpy(array).to(device) for array in arrays)
    return [encoder.embed_pieces(ids), *other_inputs]


def _disable_malloc_trim() -> None:
    """Stop glibc from returning freed memory to the operating system between training steps.

    Otherwise each step spends a fifth of its time on page faults for its new tensors.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


class Network:
    """Runs `model`, whose labels are `schema`, on `device`, in mixed precision if `bfloat16`.

    It implements `Engine` for a single thread, so that a model can be evaluated while it trains.
    """

    def __init__(
        self, model: JointModel | Ensemble, schema: Schema, device: torch.device, *, bfloat16: bool
    ) -> None:
        """Move `model` to `device`, limit PyTorch to the usable cores, and stop malloc trimming."""
        _disable_malloc_trim()
        torch.set_num_threads(min(torch.get_num_threads(), count_cores()))  # a container's quota
        self.model = move_to_device(model, device, bfloat16=bfloat16)
        self.schema = schema
        self.device = device
        self.bfloat16 = bfloat16
        self.batching = _CPU_BATCHING if device.type == "cpu" else _GPU_BATCHING

    def create_sibling(self, model: JointModel) -> Network:
        """Return a network for `model` with this network's schema, device and precision."""
        return Network(model, self.schema, self.device, bfloat16=self.bfloat16)

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        """Return `array` as a tensor of the same shape on this network's device."""
        return torch.from_numpy(array).to(self.device)

    def forward(self, batch: Batch, language: str | None) -> tuple[Tensor, Tensor]:
        """Run `batch` with the adapters of `language`, and keep the gradients.

        Returns word states [windows, words, width] and entity scores [windows, words, scores].
        """
        inputs = build_encoder_inputs(self.model.encoder, batch, language, self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            states, entity_scores = self.model(*inputs)
        return states, entity_scores

    def get_entity_head_weight(self, name: str) -> FloatArray:
        """Return the entity head's decoder weight with the stored name `name`."""
        assert self.model.entities is not None
        return self.model.entities.get_decoder_weights()[name].numpy(force=True)

    @torch.no_grad()
    def encode(
        self, batch: Batch, encoder_key: EncoderKey, *, use_all_threads: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return word states and entity scores of `batch`, as arrays [windows, words, ...].

        `encoder_key` is the adapters' language. No gradients are kept. `use_all_threads` is
        ignored, because PyTorch always uses them.
        """
        states, entity_scores = self.forward(batch, encoder_key)
        return states.numpy(force=True), entity_scores.numpy(force=True)

    @torch.no_grad()
    def classify(self, states: FloatArray, group: PairGroup) -> FloatArray:
        """Return relation logits [pairs, classes] for `group`, from its `states` [words, width]."""
        head = self.model.relations
        assert head is not None
        logits = head.compute_pair_logits(self.to_tensor(states), group, bfloat16=self.bfloat16)
        return logits.numpy(force=True)


class TorchEngine:
    """A thread-safe `Engine` on the network `teacher` and, if the model has one, its `student`."""

    def __init__(self, teacher: Network, student: Network | None) -> None:
        self._teacher, self._student = teacher, student
        self._lock = threading.Lock()  # generated adapters are set to one language at a time

    @property
    def batching(self) -> BatchingConfig:
        """The batch sizes that suit the device."""
        return self._teacher.batching

    def get_entity_head_weight(self, name: str) -> FloatArray:
        """Return the entity head's decoder weight with the stored name `name`."""
        return self._teacher.get_entity_head_weight(name)

    def encode(
        self, batch: Batch, encoder_key: EncoderKey, *, use_all_threads: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return word states and entity scores of `batch`, as arrays [windows, words, ...].

        `encoder_key` selects the student or a teacher's language. `use_all_threads` is ignored.
        """
        student = self._student if encoder_key == STUDENT_ENCODER_KEY else None
        network = student or self._teacher
        with self._lock:
            return network.encode(batch, encoder_key, use_all_threads=use_all_threads)

    def classify(self, states: FloatArray, group: PairGroup) -> FloatArray:
        """Return relation logits [pairs, classes] for `group`, from its `states` [words, width]."""
        return self._teacher.classify(states, group)
