import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import Mock

import pytest

import polyspan
from polyspan.core.telemetry import disable_telemetry

STORED_DIRECTORY = Path(__file__).parents[1] / "storage"
OPT_OUT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# The audit hook exits before ONNX Runtime starts with telemetry, so a failing test sends nothing.
EXTRACTION_SCRIPT = """
import os, sys

def check_event(event, arguments):
    is_runtime_import = event == "import" and arguments[0].startswith("onnxruntime")
    is_unprotected = is_runtime_import and os.environ.get("ORT_DISABLE_TELEMETRY") != "1"
    if is_unprotected or event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print(event, arguments[0], file=sys.stderr, flush=True)
        os._exit(1)

sys.addaudithook(check_event)
from polyspan.cli.main import main
main()
"""


def test_extraction_writes_only_its_cache_and_opens_no_connection(tmp_path):
    model_directory = shutil.copytree(STORED_DIRECTORY / "format-5/model", tmp_path / "model")
    shutil.copytree(STORED_DIRECTORY / "format-1/backbone", model_directory / "backbone")
    (home := tmp_path / "home").mkdir()
    environment = {
        "HOME": str(home),
        "TMPDIR": str(home),
        "POLYSPAN_CACHE": str(home / "polyspan"),
        "PYTHONPATH": str(Path(polyspan.__file__).parents[1]),
    }
    arguments = ["extract", "--model", model_directory, "Carl Dahl works for Acme."]
    for _ in ("cold", "warm"):
        command = [sys.executable, "-c", EXTRACTION_SCRIPT, *arguments]
        assert "Carl Dahl" in subprocess.check_output(command, env=environment, cwd=home, text=True)
        assert [path.name for path in home.iterdir()] == ["polyspan"]


@pytest.fixture
def imported_libraries(monkeypatch):
    """Mocks of ONNX Runtime and the Hub client's constants, as imported before polyspan."""
    onnxruntime, hub_constants = Mock(), ModuleType("constants")
    hub_constants.HF_HUB_DISABLE_TELEMETRY = False
    monkeypatch.setitem(sys.modules, "onnxruntime", onnxruntime)
    monkeypatch.setitem(sys.modules, "huggingface_hub.constants", hub_constants)
    return onnxruntime, hub_constants


@pytest.mark.parametrize("environment", [{}, dict.fromkeys(OPT_OUT, "")])
def test_libraries_imported_earlier_are_disabled(imported_libraries, monkeypatch, environment):
    onnxruntime, hub_constants = imported_libraries
    monkeypatch.setattr(os, "environ", dict(environment))
    disable_telemetry()
    assert os.environ == OPT_OUT
    onnxruntime.disable_telemetry_events.assert_called_once_with()
    assert hub_constants.HF_HUB_DISABLE_TELEMETRY


def test_explicit_opt_in_is_kept(imported_libraries, monkeypatch):
    onnxruntime, hub_constants = imported_libraries
    opt_in = {name: str(1 - int(value)) for name, value in OPT_OUT.items()}
    monkeypatch.setattr(os, "environ", dict(opt_in))
    disable_telemetry()
    assert os.environ == opt_in
    onnxruntime.disable_telemetry_events.assert_not_called()
    assert not hub_constants.HF_HUB_DISABLE_TELEMETRY
