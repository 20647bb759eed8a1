import pytest
import torch
from transformers import AutoConfig

from polyspan import ModelConfig, ModelError, OptionError
from polyspan.nn.context import BiLSTM
from polyspan.nn.encoders.adapters import Adapter
from polyspan.nn.encoders.pretrained import describe_backbone
from polyspan.nn.factory import TransformerEncoderFactory
from polyspan.storage.backbone import pin_backbone


def test_bilstm_matches_bidirectional_torch_lstm_on_unpadded_sentences():
    layer, oracle = BiLSTM(3, 2), torch.nn.LSTM(3, 2, bidirectional=True)
    backward_weights = layer.backward_lstm.state_dict()
    reverse_weights = {f"{name}_reverse": weight for name, weight in backward_weights.items()}
    oracle.load_state_dict(layer.forward_lstm.state_dict() | reverse_weights)
    states, word_counts = torch.randn(2, 5, 3), [5, 3]
    outputs = layer(states, torch.tensor(word_counts))
    for inputs, actual, word_count in zip(states, outputs, word_counts, strict=True):
        torch.testing.assert_close(actual[:word_count], oracle(inputs[:word_count])[0])


@pytest.mark.parametrize(
    ("depth", "first_layer", "adapter_count"), [(2, 0, 4), (2, 1, 2), (1, 0, 2), (2, 2, 0)]
)
def test_only_adapters_from_first_adapted_layer_are_trainable(
    backbone, depth, first_layer, adapter_count
):
    config = ModelConfig(depth=depth, first_adapted_layer=first_layer)
    factory = TransformerEncoderFactory(pin_backbone(str(backbone)))
    encoder = factory.build_encoder(factory.resolve_config(config))
    assert len(encoder.backbone.encoder.layer) == depth
    assert sum(isinstance(module, Adapter) for module in encoder.modules()) == adapter_count
    assert sum(weight.requires_grad for weight in encoder.parameters()) == 4 * adapter_count


@pytest.mark.parametrize("overrides", [{"depth": 3}, {"window_pieces": 41}, {"word_layer": 3}])
def test_values_above_the_backbone_limits_are_rejected(backbone, overrides):
    factory = TransformerEncoderFactory(pin_backbone(str(backbone)))
    with pytest.raises(OptionError, match=next(iter(overrides))):
        factory.resolve_config(ModelConfig(**overrides))


def test_unsupported_architecture_is_rejected(tmp_path):
    AutoConfig.for_model("gpt2").save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="'gpt2'"):
        describe_backbone(tmp_path, "gpt2")
