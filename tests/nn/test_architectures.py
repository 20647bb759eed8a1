import numpy as np
import pytest
import torch
import toy
from transformers import AutoModel

import polyspan
from polyspan import Document, ModelConfig, ModelError, OptionError
from polyspan.core.schema import Schema
from polyspan.engines.onnx.export import export_model
from polyspan.engines.torch import Network
from polyspan.nn.encoders.architectures import ARCHITECTURES
from polyspan.nn.encoders.pretrained import describe_backbone
from polyspan.nn.factory import TransformerEncoderFactory, build_model
from polyspan.nn.stored_weights import get_trainable_parameters
from polyspan.storage.backbone import load_tokenizer, pin_backbone
from polyspan.storage.manifest import Manifest
from polyspan.text.batches import stack_windows
from polyspan.text.segmentation import segment_document
from polyspan.text.subwords import SubwordTokenizer
from polyspan.text.windows import WindowSplitter


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_untrained_encoder_matches_transformers_on_padded_input(tmp_path, architecture):
    directory = toy.make_backbone(tmp_path, architecture)
    factory = TransformerEncoderFactory(pin_backbone(str(directory)))
    encoder = factory.build_encoder(factory.resolve_config(ModelConfig()))
    ids, counts = torch.tensor([[*range(5, 13), 0, 0]]), torch.tensor([8])
    states = encoder(encoder.embed_pieces(ids), counts, torch.eye(10)[None], counts)
    expected = AutoModel.from_pretrained(directory)(ids[:, :8]).last_hidden_state
    torch.testing.assert_close(states[:, :8], expected)
    (states * torch.randn_like(states)).sum().backward()
    names_with_gradient = [
        name for name, weight in get_trainable_parameters(encoder).items() if weight.grad.any()
    ]
    assert sum(name.endswith("up.weight") for name in names_with_gradient) == 4


@pytest.mark.parametrize(
    "architecture", ["deberta-v2", "distilbert", "electra", "modernbert", "mpnet", "xlm"]
)
def test_onnx_engine_matches_pytorch_at_any_length(tmp_path, architecture):
    encoder_factory = TransformerEncoderFactory(
        pin_backbone(str(toy.make_backbone(tmp_path, architecture)))
    )
    config = encoder_factory.resolve_config(ModelConfig(bottleneck_width=8, context="none"))
    encoder = encoder_factory.build_encoder(config)
    schema = Schema(entity_labels=("PER",))
    model = build_model(encoder, config, schema).eval()
    for weight in get_trainable_parameters(model).values():
        weight.data = (0.1 * torch.randn_like(weight)).half().float()
    window_splitter = WindowSplitter(encoder_factory.tokenizer, config.window_pieces)
    texts = ("Ada", "Bo Li was born in Oslo", "Eva Maria Roth never saw it, " * 20)
    batches = [
        stack_windows(window_splitter(next(segment_document(Document(text))))) for text in texts
    ]
    network = Network(model, schema, torch.device("cpu"), bfloat16=False)
    expected = [network.encode(batch, None, use_all_threads=True)[0] for batch in batches]

    manifest = Manifest(
        backbone=encoder_factory.backbone, config=config, schema=schema, relation_threshold=0
    )
    export_model(tmp_path / "model", model, manifest)
    for precision, tolerance in (("float32", 0.01), ("int8", 0.1)):
        engine = polyspan.load(tmp_path / "model", precision=precision).engine
        for batch, states in zip(batches, expected, strict=True):
            actual = engine.encode(batch, None, use_all_threads=True)[0]
            np.testing.assert_allclose(actual, states, atol=tolerance)


def test_xlm_tokenizer_merges_through_pieces_outside_the_vocabulary(tmp_path):
    tokenizer = load_tokenizer(str(toy.make_backbone(tmp_path, "xlm")))
    ids = SubwordTokenizer(tokenizer)(next(segment_document(Document("born bo7 Oslo")))).ids
    assert list(map(tokenizer.id_to_token, ids)) == ["born</w>", "<unk>", "7</w>", "Oslo</w>"]


def test_unsupported_backbone_features_are_rejected(tmp_path):
    directory = toy.make_backbone(tmp_path, "xlm")
    factory = TransformerEncoderFactory(pin_backbone(str(directory)))
    with pytest.raises(OptionError, match="cannot read words"):
        factory.resolve_config(ModelConfig(word_layer=1))
    config = directory / "config.json"
    config.write_text(config.read_text().replace('"causal": false', '"causal": true'))
    with pytest.raises(ModelError, match="left to right"):
        describe_backbone(directory, "xlm")
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    with pytest.raises(ModelError, match="save_pretrained"):
        pin_backbone(str(directory))
