"""The decoder of each type of entity head."""

from collections.abc import Callable, Mapping, Sequence

from polyspan.config import EntityHeadType
from polyspan.decoding.crf import CrfDecoder
from polyspan.decoding.protocol import EntityDecoder, GetWeight

ENTITY_DECODERS: Mapping[EntityHeadType, Callable[[Sequence[str], GetWeight], EntityDecoder]] = {
    "crf": CrfDecoder.from_weights,
}
"""By the manifest's `entity_head`: a factory that takes the labels and the head's weights."""
