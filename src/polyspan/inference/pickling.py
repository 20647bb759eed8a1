"""Unpickling of extractors, which are pickled as their loader and loaded once in each process."""

import os
import threading
from collections.abc import Callable
from typing import Any

from polyspan.core.errors import ModelError

_MAX_CACHED_EXTRACTORS = 4
_extractors: dict[tuple[int, str], Any] = {}
_lock = threading.Lock()


def load_cached_extractor(load: Callable[[], Any], identity: str) -> Any:
    """Return the extractor that `load` returns, cached per process for the last few models.

    Raise ModelError if its identity differs from `identity`.
    """
    key = os.getpid(), f"{load!r} {identity}"
    with _lock:
        if key not in _extractors:
            extractor = load()
            if extractor.identity != identity:
                raise ModelError(
                    f"{extractor.name} is not the model that this extractor was loaded from. Put "
                    "the same model at the same path on every machine."
                )
            _extractors[key] = extractor
        for old_key in list(_extractors)[:-_MAX_CACHED_EXTRACTORS]:
            del _extractors[old_key]
        return _extractors[key]
