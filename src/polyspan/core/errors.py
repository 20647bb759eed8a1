"""The exception types. Each message is one line that gives the location, cause and remedy."""

from importlib.util import find_spec


class PolyspanError(Exception):
    """The base class of all exceptions that polyspan raises deliberately."""


class DataError(PolyspanError, ValueError):
    """An input file, record or annotation is invalid."""


class OptionError(PolyspanError, ValueError):
    """An option is invalid, or is incompatible with the model or the data."""


class ModelError(PolyspanError):
    """A model directory or its backbone cannot be loaded or written."""


class OutputError(PolyspanError):
    """An output file cannot be written."""


class TrainingError(PolyspanError):
    """Training diverged or produced a degenerate model."""


class MappingError(PolyspanError):
    """A learned mapping between two languages' word embeddings is too inaccurate to use.

    `message` gives the cause and remedy. `precision` is the mapping's precision at 1, from 0 to 1.
    """

    def __init__(self, message: str, precision: float = 0.0) -> None:
        super().__init__(message)
        self.precision = precision


class MissingExtraError(PolyspanError, ImportError):
    """An optional dependency is not installed. The message names the extra that provides it."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise MissingExtraError for `extra` if any of `modules` is not installed."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise MissingExtraError(
            f"This requires polyspan's '{extra}' extra (not installed: {', '.join(missing)}). "
            f'In a clone of polyspan, run: pip install ".[{extra}]"'
        )


def summarize_error(error: BaseException) -> str:
    """Return up to 200 characters of the first line of `error`, or its type name."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:200] if lines else type(error).__name__
