"""Disables the telemetry that dependencies enable by default."""

import os
import sys

_OPT_OUT_VALUES = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime: the uploader, its event queue and the device id
    "HF_HUB_DISABLE_TELEMETRY": "1",  # huggingface_hub, hf_xet and transformers
    "RAY_USAGE_STATS_ENABLED": "0",
}


def disable_telemetry() -> None:
    """Set each opt-out environment variable that is unset or empty. Child processes inherit them.

    A value that the user set is kept, so an explicit opt-in holds. A library that is already
    imported has read its variable, and is switched off through its API instead.
    """
    missing = {name: value for name, value in _OPT_OUT_VALUES.items() if not os.environ.get(name)}
    os.environ.update(missing)
    if "ORT_DISABLE_TELEMETRY" in missing and (onnxruntime := sys.modules.get("onnxruntime")):
        onnxruntime.disable_telemetry_events()
    hub_constants = sys.modules.get("huggingface_hub.constants")
    if "HF_HUB_DISABLE_TELEMETRY" in missing and hub_constants:
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
