"""The joint model: an encoder, a context layer, and the heads that share their output."""

import copy

from torch import Tensor, nn

from polyspan.nn.context import ContextLayer, IdentityLayer
from polyspan.nn.encoders.static import StaticEncoder
from polyspan.nn.encoders.student import StudentEncoder
from polyspan.nn.encoders.transformer import TransformerEncoder
from polyspan.nn.heads.protocol import EntityHead, RelationHead

Encoder = TransformerEncoder | StudentEncoder | StaticEncoder


class JointModel(nn.Module):
    """A model for named entity recognition and relation extraction with a single encoder pass.

    `encoder` and `context` compute the word states that the heads `entities` and `relations` read.
    Either head may be None. `dropout` applies before and after `context`, and `shortcut` adds a
    linear skip connection around it.
    """

    def __init__(
        self,
        *,
        encoder: Encoder,
        context: ContextLayer,
        entities: EntityHead | None,
        relations: RelationHead | None,
        dropout: float,
        shortcut: bool,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.context = context
        self.width = context.width
        # A BiLSTM learns the source language's word order, which the skip connection bypasses.
        self.shortcut = nn.Linear(encoder.width, context.width) if shortcut else None
        self.entities = entities
        self.relations = relations
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, vectors: Tensor, piece_counts: Tensor, pooling: Tensor, word_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return word states [windows, words, width] and entity scores [windows, words, scores].

        `vectors` [windows, pieces, input width] holds the piece embeddings, and `pooling`
        [windows, words, pieces] averages pieces into words. `piece_counts` and `word_counts`
        [windows] are the lengths without padding. With no entity head there are 0 scores per word.
        """
        encoded = self.dropout(self.encoder(vectors, piece_counts, pooling, word_counts))
        states = self.context(encoded, word_counts).float()
        states = self.dropout(states + self.shortcut(encoded) if self.shortcut else states)
        return states, self.entities(states) if self.entities else states[..., :0]

    def copy_with_student(self, student: StudentEncoder) -> JointModel:
        """Return a model with copies of these heads directly on the encoder `student`.

        The copy has no context layer and no dropout.
        """
        return JointModel(
            encoder=student,
            context=IdentityLayer(student.width),
            entities=copy.deepcopy(self.entities),
            relations=copy.deepcopy(self.relations),
            dropout=0,
            shortcut=False,
        )

    def freeze_shared_weights(self) -> None:
        """Freeze the weights that a student shares with its teacher at inference time."""
        for head in (self.entities, self.relations):
            for weight in head.get_shared_weights() if head else ():
                weight.requires_grad_(False)
