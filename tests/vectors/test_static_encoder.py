"""Models with static word embeddings, from training to zero-shot cross-lingual extraction."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
import toy_vectors
from toy_vectors import translate_document

import polyspan
from polyspan import DataError, Document, ModelError
from polyspan.nn.ensemble import MostConfidentHead
from polyspan.text.segmentation import segment_document
from polyspan.vectors.lookup import WORD_SHAPE_COUNT, MultilingualEmbeddingTable
from polyspan.vectors.table import Vectors

TARGET_DOCUMENTS = [translate_document(document) for document in toy.make_corpus(40, seed=2)]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vectors")
    source, target, pairs = toy_vectors.make_bilingual_vectors()
    polyspan.write_vectors(source, directory / "en.vec")
    polyspan.write_vectors(target, directory / "xx.vec")
    polyspan.write_vectors(toy_vectors.make_bilingual_vectors(seed=1)[0], directory / "other.vec")
    (directory / "pairs.txt").write_text("".join(f"{a} {b}\n" for a, b in pairs))
    toy.write_jsonl(directory / "train.jsonl", toy.make_corpus(200))
    toy.write_jsonl(directory / "xx.jsonl", TARGET_DOCUMENTS)
    return directory


def train_model(data_directory, directory, preset="default", model=None, **changes):
    preset_options = polyspan.preset(preset, data_directory / "en.vec")
    sizes = {"lstm_width": 16, "cnn_width": 32, "pair_width": 32}
    config = replace(
        preset_options.model,
        vector_noise=preset_options.model.vector_noise / 4,
        **sizes | (model or {}),
    )
    options = replace(preset_options, model=config, epochs=8, learning_rate=0.01, **changes)
    polyspan.train(data_directory / "train.jsonl", directory, options=options)
    return directory


@pytest.fixture(scope="module")
def trained_model(data_directory):
    return train_model(data_directory, data_directory / "model")


@pytest.fixture
def model_copy(trained_model, tmp_path):
    return shutil.copytree(trained_model, tmp_path / "model")


def test_language_is_added_without_retraining(run, data_directory, model_copy):
    text = TARGET_DOCUMENTS[0].text
    assert "no word vectors for the language 'xx'; it has en" in run(
        "extract", text, "-m", model_copy, "--language", "xx", fails=True
    )
    inputs = [data_directory / "xx.vec", "-d", data_directory / "pairs.txt"]
    command = ["vectors", "map", model_copy, *inputs, "--language", "xx"]
    assert "Precision at 1 on held-out words: 1.000, on " in run(*command)
    record = json.loads(run("extract", text, "-m", model_copy, "--language", "XX_yy"))
    assert toy.get_entity_spans(polyspan.from_record(record)) == toy.get_entity_spans(
        TARGET_DOCUMENTS[0]
    )
    assert (
        min(
            scores.micro.f1
            for scores in polyspan.evaluate(model_copy, TARGET_DOCUMENTS).tasks.values()
        )
        > 0.9
    )
    assert "already has xx" in run(*command, fails=True)
    run(*command, "--replace")
    assert "trained on" in run(*command[:-1], "en", "--replace", fails=True)
    assert "Expected a language code" in run(*command[:-1], "../x", fails=True)


def test_missing_language_is_detected_from_the_vocabulary(data_directory, model_copy):
    polyspan.map_vectors(
        model_copy, data_directory / "xx.vec", data_directory / "pairs.txt", language="xx"
    )
    extractor = polyspan.load(model_copy)
    gold = [*toy.make_corpus(10), *TARGET_DOCUMENTS[:10]]
    batched = list(extractor.pipe(document.text for document in gold))
    assert list(map(toy.get_entity_spans, batched)) == list(map(toy.get_entity_spans, gold))
    assert batched == [extractor(document.text) for document in gold]


def test_vectors_in_another_space_are_rejected(run, data_directory, model_copy):
    inputs = [data_directory / "xx.vec", "-d", data_directory / "pairs.txt"]

    def map_and_build_add_command(source, *flags):
        run("vectors", "map", data_directory / source, *inputs, "-o", "m.vec", *flags)
        return ["vectors", "add", model_copy, "m.vec", "--language", "xx"]

    assert "are not mapped" in run(
        "vectors", "add", model_copy, data_directory / "xx.vec", "--language", "xx", fails=True
    )
    source = polyspan.read_vectors(data_directory / "en.vec")
    polyspan.write_vectors(replace(source, matrix=-source.matrix), data_directory / "turned.vec")
    assert "mapped to other vectors, turned.vec" in run(
        *map_and_build_add_command("turned.vec"), fails=True
    )
    assert "not of unit length" in run(
        *map_and_build_add_command("en.vec", "--method", "orthogonal"), fails=True
    )
    flags = ["--method", "orthogonal", "--language", "xx"]
    assert "not of unit length" in run("vectors", "map", model_copy, *inputs, *flags, fails=True)
    run(*map_and_build_add_command("en.vec", "--method", "semi-supervised"))
    assert polyspan.evaluate(model_copy, TARGET_DOCUMENTS).entities.micro.f1 > 0.9
    polyspan.write_vectors(
        polyspan.read_vectors(data_directory / "other.vec"), model_copy / "vectors/yy.vectors"
    )
    with pytest.raises(ModelError, match="not mapped"):
        polyspan.load(model_copy)


@pytest.mark.parametrize(
    ("model", "ensemble", "method"),
    [
        ({"context": "none"}, 1, "regular"),
        ({"context": "cnn", "normalise": True}, 1, "orthogonal"),
        ({}, 2, "regular"),
    ],
)
def test_ni_florian_models_transfer_to_the_target_language(
    data_directory, tmp_path, model, ensemble, method
):
    directory = train_model(data_directory, tmp_path / "m", "ni-florian", model, ensemble=ensemble)
    options = polyspan.MappingOptions(method=method, plain=True)
    polyspan.map_vectors(
        directory,
        data_directory / "xx.vec",
        data_directory / "pairs.txt",
        language="xx",
        options=options,
    )
    report = polyspan.evaluate(directory, TARGET_DOCUMENTS)
    assert list(report.tasks) == ["relations_given_entities"]
    assert report.relations_given_entities.micro.f1 > 0.9
    assert str(data_directory) not in (directory / "manifest.json").read_text()


def test_cli_trains_an_ensemble_that_predicts_entities(run, data_directory):
    flags = ["--ensemble", 2, "--context", "cnn", "--epochs", 4, "--language", "en", "--json"]
    scores = json.loads(
        run(
            "train",
            data_directory / "train.jsonl",
            "--vectors",
            data_directory / "en.vec",
            "-o",
            "m",
            *flags,
        )
    )
    assert scores["entities"]["micro"]["f1"] > 0.9
    assert "for a backbone" in run(
        "train", "a", "--vectors", "v", "--depth", 2, "-o", "n", fails=True
    )


def test_ensemble_selects_the_most_confident_head():
    class Head(torch.nn.Module):
        def forward(self, segments, types, layout):
            return segments[:, 0]

    probabilities = torch.tensor([[[0.6, 0.4, 0.1, 0.9]], [[0.8, 0.2, 0.3, 0.7]]])
    actual = MostConfidentHead([Head(), Head()])(probabilities.log(), None, None).exp()
    torch.testing.assert_close(actual, torch.tensor([[0.1, 0.9], [0.8, 0.2]]))


def test_training_data_in_two_languages_is_rejected(data_directory, tmp_path):
    data = [
        *TARGET_DOCUMENTS,
        *(replace(document, language="en") for document in toy.make_corpus(9)),
    ]
    with pytest.raises(DataError, match="en and xx"):
        polyspan.train(
            data, tmp_path / "m", options=polyspan.preset("default", data_directory / "en.vec")
        )


def test_dictionary_sweep_outputs_scores_and_a_plot(run, data_directory, trained_model, tmp_path):
    flags = [
        "-d",
        data_directory / "pairs.txt",
        "--dev",
        data_directory / "xx.jsonl",
        "--plain",
        "--plot",
        "a.png",
    ]
    flags += ["--sizes", "2,200", "--json"]
    small_point, large_point = json.loads(
        run("vectors", "sweep", trained_model, data_directory / "xx.vec", *flags)
    )
    assert (small_point["f1"], large_point["words"], large_point["f1"] > 0.9) == (None, 200, True)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_out_of_vocabulary_words_back_off():
    source = Vectors(["the", "Obama", "11", "'"], np.eye(4))
    target = Vectors(["das", "Haus", "gehen"], np.eye(4)[:3])
    (sentence,) = segment_document(Document("Das Obama 42 ’ Landhaus gehend xyz"))

    def get_row_indices(word_features):
        embedding_table = MultilingualEmbeddingTable(
            {"en": source, "de": target}, word_features=word_features
        )
        return (
            embedding_table.get_tokenizer(Document("", language="de"))(sentence).ids
            // WORD_SHAPE_COUNT
        ).tolist()

    assert get_row_indices(word_features=True) == [5, 2, 3, 4, 6, 7, 0]
    assert get_row_indices(word_features=False) == [5, 0, 0, 0, 0, 0, 0]


def test_model_stored_in_format_2_opens_without_torch_or_numba():
    code = (
        "import sys, polyspan; print(len(polyspan.load(sys.argv[1])(sys.argv[2]).relations));"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    text = translate_document(Document("Ada was born and lives in Oslo.", [])).text
    model_directory = Path(__file__).parents[1] / "storage/format-2"
    assert subprocess.check_output([sys.executable, "-c", code, model_directory, text]).split() == [
        b"2"
    ]
