"""Loads a transformers tagger on each int8 inference engine.

Conversion is slow, so the converted files are cached in the tagger's directory.
"""

import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ComputeLogits = Callable[[NDArray[np.int64], NDArray[np.int64]], NDArray[np.float32]]
"""A thread-safe map from piece ids and mask, both [batch, pieces], to [batch, pieces, tags]."""


def load_onnx_runtime(directory: Path, worker_count: int, thread_count: int) -> ComputeLogits:
    """Load the tagger in `directory` on ONNX Runtime, with `thread_count` threads per call.

    `worker_count` is unused, because one session serves any number of concurrent calls.
    """
    # Importing polyspan would also do this, but would add to this baseline's start-up time.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    if not (path := directory / "fused-int8.onnx").exists():
        from onnxruntime.quantization import quantize_dynamic

        from benchmarks.peers.fused import build_fused_model

        options = {"DefaultTensorType": 1}  # float, as ONNX infers no types for fused operators
        quantize_dynamic(
            build_fused_model(directory), path, per_channel=True, extra_options=options
        )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = thread_count
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda ids, mask: session.run(
        None, {"ids": ids.astype(np.int32), "mask": mask.astype(np.int32)}
    )[0]


def load_openvino(directory: Path, worker_count: int, thread_count: int) -> ComputeLogits:
    """Load the tagger in `directory` on OpenVINO: `worker_count` streams of `thread_count`."""
    os.environ["CI"] = "true"  # with this, OpenVINO sends no usage statistics
    import openvino as ov

    if not (path := directory / "openvino-int8.xml").exists():
        ov.save_model(_convert_to_openvino(directory), path)
    settings = {"NUM_STREAMS": worker_count, "INFERENCE_NUM_THREADS": worker_count * thread_count}
    compiled_model, thread_state = ov.Core().compile_model(path, "CPU", settings), threading.local()

    def compute_logits(ids: NDArray[np.int64], mask: NDArray[np.int64]) -> Any:
        if not hasattr(thread_state, "request"):
            thread_state.request = compiled_model.create_infer_request()
        thread_state.request.start_async([ids, mask])
        thread_state.request.wait()
        return thread_state.request.get_output_tensor(0).data.copy()

    return compute_logits


def _convert_to_openvino(directory: Path) -> Any:
    """Return the tagger in `directory` as an int8 OpenVINO model, calibrated on sample.json."""
    import nncf
    import openvino as ov
    import torch
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    class LogitsModule(torch.nn.Module):
        """Wraps the tagger so that it takes two tensors and returns one."""

        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForTokenClassification.from_pretrained(directory)

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            """Return logits [batch, pieces, tags] for `ids` and `mask`, both [batch, pieces]."""
            return self.model(ids, (1.0 - mask[:, None, None].float()) * -1e4).logits

    example = torch.ones(2, 9, dtype=torch.long)
    model = ov.convert_model(LogitsModule().eval(), example_input=(example, example.clone()))
    tokenizer = AutoTokenizer.from_pretrained(directory)
    calibration_texts = json.loads((directory / "sample.json").read_text())
    encodings = [tokenizer([text], return_tensors="np") for text in calibration_texts]
    inputs = [[encoding["input_ids"], encoding["attention_mask"]] for encoding in encodings]
    return nncf.quantize(
        model,
        nncf.Dataset(inputs),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(calibration_texts),
        fast_bias_correction=True,
    )


def load_ctranslate2(directory: Path, worker_count: int, thread_count: int) -> ComputeLogits:
    """Load the tagger in `directory` on CTranslate2: `worker_count` workers of `thread_count`.

    CTranslate2 runs only the encoder, so NumPy applies the classifier.
    """
    import ctranslate2 as ct
    from safetensors import safe_open

    if not (converted_directory := directory / "ctranslate2").exists():
        from transformers import AutoModel, AutoTokenizer

        encoder_directory = directory / "encoder"
        AutoModel.from_pretrained(directory).save_pretrained(encoder_directory)
        AutoTokenizer.from_pretrained(directory).save_pretrained(encoder_directory)
        converter = ct.converters.TransformersConverter(str(encoder_directory))
        converter.convert(str(converted_directory), quantization="int8")
    encoder = ct.Encoder(
        str(converted_directory),
        compute_type="int8",
        inter_threads=worker_count,
        intra_threads=thread_count,
    )
    with safe_open(directory / "model.safetensors", "numpy") as file:
        weight, bias = file.get_tensor("classifier.weight"), file.get_tensor("classifier.bias")

    def compute_logits(ids: NDArray[np.int64], mask: NDArray[np.int64]) -> Any:
        rows = [row[:length].tolist() for row, length in zip(ids, mask.sum(axis=1), strict=True)]
        states = np.asarray(encoder.forward_batch(rows).last_hidden_state)
        return np.einsum("bpw,tw->bpt", states, weight) + bias

    return compute_logits


ENGINE_LOADERS = {
    "onnx_runtime": load_onnx_runtime,
    "openvino": load_openvino,
    "ctranslate2": load_ctranslate2,
}
