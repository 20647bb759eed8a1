"""The files of a pretrained encoder: locating, downloading, verifying and reading them."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict, cast

import msgspec
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from polyspan.core.errors import ModelError, summarize_error
from polyspan.core.limits import VOCABULARY_END_PIECE

CONFIG_FILE = "config.json"
TOKENIZER_FILE = "tokenizer.json"
BACKBONE_WEIGHTS_FILE = "model.safetensors"
# XLM has no tokenizer.json: it is published as a vocabulary and a list of merges.
_XLM_TOKENIZER_FILES = ("vocab.json", "merges.txt", "tokenizer_config.json")
_EMBEDDING_TABLE_PATTERN = re.compile(r"(\w+\.)?(embeddings\.(?:(?:word|tok)_embeddings\.)?weight)")


class _StoredBackbone(TypedDict):
    name: str
    revision: str | None
    sha256: dict[str, str]
    encodes_spaces: bool


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """A pretrained encoder, pinned to the exact files that a model was trained with."""

    name: str  # a Hub name, or the absolute path of a directory
    revision: str | None  # the Hub commit; None for a directory
    sha256: Mapping[str, str]  # by file name
    # False in model formats 1 to 5 and languages format 1, which gave no word a leading space.
    encodes_spaces: bool = True

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Parse the stored JSON object `record`, or raise ValueError if it is invalid."""
        stored = msgspec.convert({"encodes_spaces": False, **record}, _StoredBackbone, strict=False)
        backbone = cls(
            name=stored["name"],
            revision=stored["revision"],
            sha256=stored["sha256"],
            encodes_spaces=stored["encodes_spaces"],
        )
        if missing := {*backbone.tokenizer_files, BACKBONE_WEIGHTS_FILE} - set(backbone.sha256):
            raise ValueError(f"the backbone's sha256 has no entry for {min(missing)}")
        return backbone

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that manifest.json and languages.json store."""
        return {
            "name": self.name,
            "revision": self.revision,
            "sha256": dict(self.sha256),
            "encodes_spaces": self.encodes_spaces,
        }

    @property
    def tokenizer_files(self) -> Sequence[str]:
        """The names of the files that define the tokenizer."""
        return (TOKENIZER_FILE,) if TOKENIZER_FILE in self.sha256 else _XLM_TOKENIZER_FILES

    @property
    def is_local(self) -> bool:
        """Whether the backbone is a local directory and not a Hub repository."""
        return Path(self.name).is_absolute()

    def fetch_file(self, filename: str) -> Path:
        """Return the local path of `filename`, downloading it if necessary.

        Raise ModelError if its SHA-256 differs from the pinned one.
        """
        path = _locate_file(self.name, self.revision, filename)
        if compute_file_sha256(path) != self.sha256[filename]:
            raise ModelError(
                f"{path}: the SHA-256 differs from that of the file that this model was trained "
                "with. Restore the file or, if it is a download, delete it and try again."
            )
        return path

    def fetch_directory(self) -> Path:
        """Return the local directory with config.json and the weights, downloading if necessary.

        Raise ModelError if the SHA-256 of the weights differs from the pinned one.
        """
        self.fetch_file(BACKBONE_WEIGHTS_FILE)
        return _locate_file(self.name, self.revision, CONFIG_FILE).parent

    def load_tokenizer(self) -> Tokenizer:
        """Load the tokenizer from its verified files."""
        return _read_tokenizer([self.fetch_file(name) for name in self.tokenizer_files])

    def copy_to(self, directory: Path) -> None:
        """Create `directory`, and copy the configuration, tokenizer and weights into it."""
        directory.mkdir()
        config_path = _locate_file(self.name, self.revision, CONFIG_FILE)
        shutil.copyfile(config_path, directory / CONFIG_FILE)
        for name in (*self.tokenizer_files, BACKBONE_WEIGHTS_FILE):
            shutil.copyfile(self.fetch_file(name), directory / name)


def pin_backbone(name: str) -> Backbone:
    """Return the current revision and file hashes of `name`, a Hub name or a directory.

    A backbone on the Hub is downloaded.
    """
    is_local = Path(name).is_dir()
    name = str(Path(name).resolve()) if is_local else name
    config_path = _locate_file(name, None, CONFIG_FILE)
    # The Hub cache names a snapshot directory by its commit.
    revision = None if is_local else config_path.parent.name
    sha256 = {
        filename: compute_file_sha256(_locate_file(name, revision, filename))
        for filename in (*_list_tokenizer_files(config_path), BACKBONE_WEIGHTS_FILE)
    }
    return Backbone(name=name, revision=revision, sha256=sha256)


def load_tokenizer(name: str) -> Tokenizer:
    """Load the tokenizer of `name`, a Hub name or a directory, without fetching the weights."""
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    filenames = _list_tokenizer_files(_locate_file(name, None, CONFIG_FILE))
    return _read_tokenizer([_locate_file(name, None, filename) for filename in filenames])


class BackboneWeights(Mapping[str, NDArray[Any]]):
    """A lazy mapping of a checkpoint's tensors, by their names in transformers' `AutoModel`.

    `table_name` is the name of the input embedding table, or "" if there is none.
    """

    def __init__(self, path: Path) -> None:
        """Open the safetensors file at `path`, and index its keys without any task-model prefix."""
        import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy, for some checkpoints)

        self._file = cast(Any, safe_open(path, framework="numpy"))
        keys = self._file.keys()
        # A checkpoint with a task head prefixes the encoder's keys. The table's key shows how.
        match = next(filter(None, map(_EMBEDDING_TABLE_PATTERN.fullmatch, keys)), None)
        prefix, self.table_name = (match[1] or "", match[2]) if match else ("", "")
        self._keys = {_rename_legacy_norm(key.removeprefix(prefix)): key for key in keys}

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Read the tensor `name` from the checkpoint file."""
        tensor: NDArray[Any] = self._file.get_tensor(self._keys[name])
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def compute_file_sha256(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _rename_legacy_norm(key: str) -> str:
    """Return `key` with a LayerNorm's "gamma" and "beta" renamed to "weight" and "bias"."""
    return key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _list_tokenizer_files(config_path: Path) -> Sequence[str]:
    """Return the names of the tokenizer files for the `model_type` in `config_path`."""
    try:
        is_xlm = json.loads(config_path.read_bytes())["model_type"] == "xlm"
    except ValueError, KeyError, TypeError:
        raise ModelError(f"{config_path} has no model_type. Choose another backbone.") from None
    return _XLM_TOKENIZER_FILES if is_xlm else (TOKENIZER_FILE,)


def _read_tokenizer(paths: Sequence[Path]) -> Tokenizer:
    """Build a tokenizer from `paths`: either one tokenizer.json or XLM's three files."""
    return Tokenizer.from_file(str(paths[0])) if len(paths) == 1 else _build_xlm_tokenizer(*paths)


def _build_xlm_tokenizer(vocabulary_path: Path, merges_path: Path, config_path: Path) -> Tokenizer:
    """Build XLM's BPE tokenizer from its vocab.json, merges.txt and tokenizer_config.json."""
    ids: dict[str, int] = json.loads(vocabulary_path.read_bytes())
    lines = map(str.split, merges_path.read_text(encoding="utf-8").split("\n"))
    merges = [(line[0], line[1]) for line in lines if len(line) > 1]  # a count may follow
    # The vocabulary lacks many intermediate pieces of the merges, which BPE requires.
    merge_pieces = (piece for pair in merges for piece in (*pair, "".join(pair)))
    for piece in (VOCABULARY_END_PIECE, *merge_pieces):
        ids.setdefault(piece, len(ids))
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", end_of_word_suffix="</w>"))
    if json.loads(config_path.read_bytes()).get("do_lowercase_and_remove_accent", True):
        tokenizer.normalizer = normalizers.BertNormalizer(handle_chinese_chars=False)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    return tokenizer


def _locate_file(name: str, revision: str | None, filename: str) -> Path:
    """Return the local path of `filename` in the backbone `name`, or raise ModelError.

    `name` is an absolute directory, or a Hub name from which `revision` of the file is downloaded.
    """
    missing_file_message = (
        f"The backbone {name} has no {filename}. Load its model and tokenizer with transformers, "
        "write both to a directory with save_pretrained, and use that directory as the backbone."
    )
    if (directory := Path(name)).is_absolute():
        if not directory.is_dir():
            raise ModelError(f"The backbone directory {name} does not exist. Restore it.")
        if not (directory / filename).is_file():
            raise ModelError(missing_file_message)
        return directory / filename

    # The Hub client is slow to import, and loading with a warm cache does not need it.
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except errors.RemoteEntryNotFoundError:
        raise ModelError(missing_file_message) from None
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        raise ModelError(
            f"The backbone {name} is neither a directory nor an accessible model on the Hugging "
            "Face Hub. Check the name, or set HF_TOKEN for a private model."
        ) from None
    except Exception as error:  # the client also propagates its HTTP library's errors
        raise ModelError(
            f"Cannot download {filename} of {name} from the Hugging Face Hub "
            f"({summarize_error(error.__cause__ or error)}). Check the connection, or set HF_HOME "
            "to a copy of a Hugging Face cache that has it."
        ) from error
