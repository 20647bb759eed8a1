"""The identity of a word-embedding space, which a model and its mapped vectors must share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import msgspec

# The relative distance between fingerprints. Rounding to text or to float16 changes far less.
_FINGERPRINT_TOLERANCE = 0.01


class _StoredSpace(TypedDict):
    name: str
    width: int
    sketch: tuple[float, ...]
    normalised: bool


@dataclass(frozen=True, kw_only=True)
class EmbeddingSpace:
    """The source-language vectors that a model was trained on, or that a mapping targets."""

    name: str  # the name of the source vectors' file, for messages
    width: int
    fingerprint: tuple[float, ...]  # fixed projections of the first rows, before normalization
    is_normalized: bool = False  # whether the rows were then scaled to unit length

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Parse the stored JSON object `record`, or raise ValueError if it is invalid."""
        stored = msgspec.convert(record, _StoredSpace, strict=False)
        return cls(
            name=stored["name"],
            width=stored["width"],
            fingerprint=stored["sketch"],
            is_normalized=stored["normalised"],
        )

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that manifests, vector tables and their sidecar files store."""
        return {
            "name": self.name,
            "width": self.width,
            "sketch": self.fingerprint,
            "normalised": self.is_normalized,
        }

    def has_same_vectors(self, other: EmbeddingSpace) -> bool:
        """Return whether `other` has the same source vectors, ignoring name and normalization."""
        return self.width == other.width and (
            math.dist(self.fingerprint, other.fingerprint)
            <= _FINGERPRINT_TOLERANCE * math.hypot(*self.fingerprint)
        )
