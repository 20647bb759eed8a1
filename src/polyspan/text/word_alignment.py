"""The alignment of two sentences' words by the cosine similarity of their embeddings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class WordAlignment:
    """The words of the `first` and the `second` sentence, and the `cosines` between them."""

    first: list[str]
    second: list[str]
    cosines: NDArray[np.float32]  # [first's words, second's words]

    @property
    def pairs(self) -> list[tuple[str, str, float]]:
        """Each word of the first sentence, its nearest in the second, and their cosine."""
        rows = zip(self.first, self.cosines, strict=True)
        return [(word, self.second[row.argmax()], float(row.max())) for word, row in rows]
