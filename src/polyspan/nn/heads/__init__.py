"""Entity and relation heads, and the tables that select them by their type in a `ModelConfig`."""

from collections.abc import Callable, Mapping

from polyspan.config import EntityHeadType, ModelConfig, RelationHeadType
from polyspan.core.schema import Schema
from polyspan.nn.heads.crf import CrfHead
from polyspan.nn.heads.entity_marker import EntityMarkerRelationHead
from polyspan.nn.heads.pooled_relation import LinearRelationHead, MlpRelationHead
from polyspan.nn.heads.protocol import EntityHead, RelationHead

type HeadConstructor[Head] = Callable[[int, Schema, ModelConfig], Head]
"""Builds an untrained head from the width of the word states, the labels and the configuration."""

ENTITY_HEAD_CLASSES: Mapping[EntityHeadType, HeadConstructor[EntityHead]] = {"crf": CrfHead}
RELATION_HEAD_CLASSES: Mapping[RelationHeadType, HeadConstructor[RelationHead]] = {
    "marked": EntityMarkerRelationHead,
    "paired": MlpRelationHead,
    "linear": LinearRelationHead,
}
