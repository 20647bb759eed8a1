"""The public functions for deployment: the HTTP server and offline export."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from polyspan.api.documents import resolve_extractor
from polyspan.api.inputs import NULL_PROGRESS, StrPath
from polyspan.config import ServerOptions
from polyspan.core.errors import OptionError
from polyspan.core.progress import Progress

if TYPE_CHECKING:
    from polyspan.inference.extractor import Extractor
    from polyspan.inference.options import GazetteerSource


class _ForwardingProgress(Progress):
    """Forwards log messages to `progress`, which is replaced once the models are loaded.

    An extractor keeps its progress callback, and its later messages would quote clients' records.
    """

    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def note(self, message: str) -> None:
        """Forward `message`."""
        self.progress.note(message)


def serve(
    models: Mapping[str, Extractor | StrPath | None] | None = None,
    *,
    options: ServerOptions | None = None,
    gazetteer: GazetteerSource | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: Progress = NULL_PROGRESS,
) -> None:
    """Serve the HTTP API and the web page until SIGTERM or Ctrl+C.

    Args:
        models: The models by name, as extractors or as `load` takes them. The first is the default
            for requests. None serves the built-in model.
        options: The address, the token and the request limits.
        gazetteer: Known names, as `extract` takes them, for requests that send none.
        threads: The number of CPU threads. The default is all usable cores.
        device: "cpu", or a PyTorch device such as "cuda" or "mps".
        progress: Receives the start-up messages, and never a request's text.

    Raises:
        OptionError: The address is unavailable, or is not loopback and there is no token.
        DataError: The gazetteer file is missing or invalid.
        ModelError: A model cannot be loaded.
        MissingExtraError: The serve extra is not installed.
    """
    from polyspan.inference.options import load_gazetteer
    from polyspan.server.runner import open_listener, run_server

    if models is not None and not models:
        raise OptionError("models is empty. Pass at least one, or None for the built-in model.")
    options, loading_progress = options or ServerOptions(), _ForwardingProgress(progress)
    if gazetteer is not None:
        gazetteer = load_gazetteer(gazetteer)
        gazetteer.find_entities("")  # builds the matcher before the first request
    with open_listener(options) as listener:
        extractors = {
            name: resolve_extractor(model, loading_progress, threads=threads, device=device)
            for name, model in (models or {"builtin": None}).items()
        }
        for extractor in extractors.values():
            extractor.warm_up()
        loading_progress.progress = NULL_PROGRESS
        run_server(listener, extractors, options, progress, gazetteer)


def export(model: StrPath | None, output: StrPath) -> None:
    """Copy a model with its backbone into a self-contained directory, for offline use.

    Args:
        model: A model directory, a Hub name, or None for the built-in model.
        output: The directory to create.

    Raises:
        ModelError: `model` or its backbone cannot be loaded, or `output` already exists.
    """
    from polyspan.storage.model_lookup import resolve_model_directory
    from polyspan.storage.saved_model import export_offline_model

    export_offline_model(resolve_model_directory(model), Path(output))
