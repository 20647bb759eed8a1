"""Loading a saved model into PyTorch, for extraction on a GPU."""

from pathlib import Path

import torch

from polyspan.core.errors import OptionError
from polyspan.core.progress import Progress
from polyspan.engines.torch import Network, TorchEngine, supports_bfloat16
from polyspan.inference.extractor import Extractor
from polyspan.inference.loading import make_tokenizer_getter
from polyspan.inference.routing import StudentRouter
from polyspan.nn.factory import TransformerEncoderFactory, restore_model, restore_student
from polyspan.storage.saved_model import get_model_name, load_saved_model


def load_torch_extractor(
    model_directory: Path, device: torch.device, progress: Progress, *, allow_bfloat16: bool = True
) -> Extractor:
    """Return an extractor that runs the model in `model_directory` on `device`.

    It logs to `progress`, and uses bfloat16 if `allow_bfloat16` is true and `device` supports it.
    """
    saved_model = load_saved_model(model_directory)
    manifest = saved_model.manifest
    if manifest.backbone is None:
        raise OptionError(
            f"{model_directory} is a word-vector model, which runs only on the CPU. Omit device."
        )
    encoder_factory = TransformerEncoderFactory(manifest.backbone)
    bfloat16 = allow_bfloat16 and supports_bfloat16(device)
    model = restore_model(encoder_factory, saved_model)
    teacher = Network(model, manifest.schema, device, bfloat16=bfloat16)
    student = None
    if manifest.student:
        student = teacher.create_sibling(restore_student(model, saved_model))
    return Extractor(
        manifest,
        make_tokenizer_getter(encoder_factory.tokenizer),
        TorchEngine(teacher, student),
        repr([saved_model.identity, device.type, bfloat16]),
        progress,
        get_model_name(model_directory),
        StudentRouter.from_saved_model(saved_model),
    )
