"""Resolution of a model name (a path, "builtin" or a Hub name) to a local directory."""

import os
from pathlib import Path

from polyspan.core.errors import ModelError, summarize_error
from polyspan.core.filesystem import MANIFEST_FILE
from polyspan.storage.saved_model import (
    BACKBONE_DIRECTORY,
    BUILTIN_MODEL_DIRECTORY,
    HUB_NAME_PATTERN,
    MODEL_FILES,
    VECTORS_DIRECTORY,
)


def resolve_model_directory(model: str | os.PathLike[str] | None) -> Path:
    """Return the local directory of `model`, downloading it if it is a Hub name.

    `model` is a path, "owner/name", "owner/name@revision", or "builtin" or None for the built-in
    model. An existing path takes precedence. The directory is not validated.
    """
    if model is None:
        return BUILTIN_MODEL_DIRECTORY
    if not isinstance(model, str) or Path(model).exists():
        return Path(model)
    if model == "builtin":
        return BUILTIN_MODEL_DIRECTORY
    name, _, revision = model.partition("@")
    owner, slash, _ = name.partition("/")
    # A typo in the path "models/news" must not load an untrusted Hub model of that name.
    if not slash or not HUB_NAME_PATTERN.fullmatch(name) or Path(owner).exists():
        return Path(model)
    return _download_model(name, revision or None)


def get_portable_model_name(
    model: str | os.PathLike[str] | None, directory: Path
) -> str | Path | None:
    """Return a name that identifies `model` from any working directory, or on another machine.

    `directory` is the result of `resolve_model_directory(model)`. The name is None for the built-in
    model, "owner/name@commit" for a Hub model, and otherwise an absolute path.
    """
    if directory == BUILTIN_MODEL_DIRECTORY:
        return None
    if isinstance(model, str) and directory != Path(model):
        return f"{model.partition('@')[0]}@{directory.name}"  # a snapshot is named by its commit
    return directory.resolve()


def _download_model(name: str, revision: str | None) -> Path:
    """Download `revision` of the Hub model `name`, and return its snapshot directory."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    try:
        # The manifest comes first, so that another kind of model fails before a large download.
        hf_hub_download(name, MANIFEST_FILE, revision=revision)
        patterns = [*MODEL_FILES, f"{BACKBONE_DIRECTORY}/*", f"{VECTORS_DIRECTORY}/*"]
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except errors.RemoteEntryNotFoundError:
        raise ModelError(
            f"{name} on the Hugging Face Hub is not a polyspan model: it has no {MANIFEST_FILE}. "
            "To train on it, pass it to `polyspan train --backbone`."
        ) from None
    except Exception as error:  # the client also propagates its HTTP library's errors
        raise ModelError(
            f"{name} is not a directory, and cannot be downloaded from the Hugging Face Hub "
            f"({summarize_error(error)}). Check the name and the connection, or set HF_TOKEN for a "
            "private model."
        ) from None
