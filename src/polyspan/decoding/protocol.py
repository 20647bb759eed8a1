"""The interface between the extractor and the decoder of any entity head."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from polyspan.core.schema import Mention

Scores = NDArray[np.floating]
ScoredMention = tuple[Mention, float]
"""A mention and its probability."""

GetWeight = Callable[[str], Scores]
"""Returns a weight of the entity head by its stored name, without the head's prefix."""


class WordConstraints(NamedTuple):
    """Restrictions on the mentions of one sentence, as word indices."""

    excluded_words: Sequence[int] = ()  # in no mention
    joined_words: Sequence[int] = ()  # no mention starts at these, or ends directly before them
    prefix_words: Sequence[int] = ()  # no mention ends at these


class EntityDecoder(Protocol):
    """Decodes the per-word output of one type of entity head."""

    def decode_mentions(
        self, sentences: Sequence[Scores], constraints: Sequence[WordConstraints]
    ) -> list[list[ScoredMention]]:
        """Return the mentions of each sentence in order, subject to its entry in `constraints`.

        Each of `sentences` is the head's output, [words, outputs], and may be modified.
        """
