"""An ensemble of models trained with different seeds, with the interface of a single model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from polyspan.nn.heads.pooled_relation import PooledRelationHead
from polyspan.nn.heads.protocol import EntityHead
from polyspan.nn.model import JointModel


class MostConfidentHead(PooledRelationHead):
    """A relation head that gives each pair the output of the most confident of `heads`.

    A head's confidence is the highest probability that it gives to any class.
    """

    def __init__(self, heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)

    def forward(self, segments: Tensor, type_ids: Tensor, position_features: Tensor) -> Tensor:
        """Return each pair's log-probabilities [pairs, classes] from its most confident head.

        `segments` [pairs, 5, heads * width] concatenates the heads' inputs. All heads get the same
        `type_ids` [pairs, 2] and `position_features` [pairs, features].
        """
        inputs = zip(self.heads, segments.chunk(len(self.heads), dim=-1), strict=True)
        logits = [
            head(head_segments, type_ids, position_features) for head, head_segments in inputs
        ]
        scores = torch.stack(logits, 1).log_softmax(-1)
        best_heads = scores.amax(dim=-1, keepdim=True).argmax(dim=1, keepdim=True)
        return scores.gather(1, best_heads.expand(-1, 1, scores.shape[2]))[:, 0]


class MeanDecoderWeights(nn.Module):
    """The element-wise mean of each decoder weight of the entity heads `heads`."""

    def __init__(self, heads: Sequence[EntityHead]) -> None:
        super().__init__()
        for name in heads[0].get_decoder_weights():
            weights = torch.stack([head.get_decoder_weights()[name] for head in heads])
            self.register_parameter(name, nn.Parameter(weights.mean(dim=0)))

    def get_decoder_weights(self) -> dict[str, nn.Parameter]:
        """Return the averaged weights, under the names that the heads use."""
        return dict(self.named_parameters())


class Ensemble(nn.Module):
    """A model that concatenates the word states of `members` and averages their entity scores."""

    def __init__(self, members: Sequence[JointModel]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.encoder = members[0].encoder
        self.width = sum(member.width for member in members)
        entity_heads = [member.entities for member in members if member.entities]
        self.entities = MeanDecoderWeights(entity_heads) if entity_heads else None
        relation_heads = [member.relations for member in members if member.relations]
        self.relations = MostConfidentHead(relation_heads) if relation_heads else None

    def forward(
        self, vectors: Tensor, piece_counts: Tensor, pooling: Tensor, word_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run all members, and return their concatenated word states and mean entity scores.

        The results are [windows, words, members * width] and [windows, words, scores]. The inputs
        are `vectors` [windows, pieces, input width], `pooling` [windows, words, pieces], and
        `piece_counts` and `word_counts` [windows].
        """
        outputs = [member(vectors, piece_counts, pooling, word_counts) for member in self.members]
        states, scores = zip(*outputs, strict=True)
        return torch.cat(states, dim=-1), sum(scores[1:], scores[0]) / len(scores)
