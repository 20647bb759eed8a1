"""Language embeddings: pretraining, generated adapters, parallel text and the commands."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import toy

import polyspan
from polyspan import DataError, Document, ModelConfig, ModelError, OptionError
from polyspan.formats.readers.parallel_text import read_parallel_corpora
from polyspan.language_embeddings import pretraining
from polyspan.nn.encoders.adapters import Adapter, AdapterGenerator
from polyspan.storage.saved_model import (
    LANGUAGE_EMBEDDINGS_TENSOR,
    fold_generator,
    load_saved_model,
)
from polyspan.text.language_identification import normalize_language_code

SENTENCE = "Ada works for Acme, far from Oslo."
GERMAN = "Ada ist gestern mit dem Zug nach Oslo gefahren, und sie bleibt dort für zwei Wochen."


def test_generated_adapter_is_a_linear_combination_of_its_layers():
    generator = AdapterGenerator([adapter := Adapter(6, 3)], 2, 4)
    for weight in (generator.embeddings, *adapter.parameters()):
        weight.data.normal_()
    generator.select_languages([1])
    expected = Adapter(6, 3)
    for name, stack in adapter.named_parameters():
        mixed = sum(
            factor * layer for factor, layer in zip(generator.embeddings[1], stack, strict=True)
        )
        expected.get_parameter(name).data = mixed
    torch.testing.assert_close(adapter(states := torch.randn(5, 6)), expected(states))


def test_pretraining_learns_to_classify_translation_pairs(languages):
    trained = polyspan.read_languages(languages)
    assert trained.f1 > 0.8
    assert list(trained.embeddings) == ["de", "en", "es"]
    assert (trained.similarities() < 0.99999).sum() == 6


def test_held_out_and_training_lines_are_disjoint_in_all_languages():
    corpus = {code: [f"{code} {index % 250}" for index in range(400)] for code in "abc"}
    rng = np.random.default_rng(0)
    held_out, trained = (
        {line[2:] for batch in batches for pair in batch.lines for line in pair}
        for batches in (
            pretraining._sample_batches([corpus], 90, rng, held_out=is_held_out)
            for is_held_out in (True, False)
        )
    )
    assert held_out.isdisjoint(trained) and len(held_out) > 15 and len(trained) > 200


def extract_scores(extractor, text, language):
    document = extractor(Document(text, language=language))
    return [annotation.score for annotation in (*document.entities, *document.relations)]


def test_the_language_changes_the_output(generated_model):
    extractor = polyspan.load(generated_model)
    by_language = {
        code: extract_scores(extractor, GERMAN, code) for code in ("en", "de", "es", "ja")
    }
    assert len(set(map(tuple, by_language.values()))) == 4
    assert (
        extract_scores(extractor, GERMAN, "DE_at")
        == extract_scores(extractor, GERMAN, None)
        == by_language["de"]
    )
    assert toy.get_triples(extractor(Document(SENTENCE, language="en"))) == {
        ("Ada", "works_for", "Acme")
    }


def test_mixed_language_batch_matches_single_documents(generated_model):
    extractor = polyspan.load(generated_model)
    documents = [Document(GERMAN, language=code) for code in ("en", "de", None, "ja", "es") * 2]
    assert list(extractor.pipe(documents)) == list(map(extractor, documents))


def test_unknown_language_uses_the_mean_training_embedding(generated_model):
    saved_model = load_saved_model(generated_model)
    fallback, english, spanish = (
        saved_model.load_graph_weights("encoder.onnx", code) for code in (None, "en", "es")
    )
    for name, weight in fallback.items():
        np.testing.assert_allclose(weight, (english[name] + spanish[name]) / 2, atol=1e-6)
    extractor = polyspan.load(generated_model, progress=(log := toy.RecordingProgress()))
    list(extractor.pipe([Document(SENTENCE, language="ja")] * 3))
    assert sum("'ja', which has no embedding" in note for note in log.notes) == 1


def test_folding_keeps_each_languages_adapters(generated_model):
    manifest = load_saved_model(generated_model).manifest
    manifest = replace(manifest, languages=replace(manifest.languages, width=5))
    rng = np.random.default_rng(0)
    weights = {
        LANGUAGE_EMBEDDINGS_TENSOR: rng.normal(size=(3, 5)),
        "a.up.bias": rng.normal(size=(5, 7)),
    }
    smaller, folded = fold_generator(manifest, weights)
    assert smaller.languages.width == len(folded["a.up.bias"]) == 3
    np.testing.assert_allclose(
        *(
            tensors[LANGUAGE_EMBEDDINGS_TENSOR] @ tensors["a.up.bias"]
            for tensors in (weights, folded)
        )
    )


def test_language_flag_changes_the_output(run, generated_model):
    outputs = [
        run("extract", "-m", generated_model, GERMAN, "--to", "jsonl", "--language", code)
        for code in ("en", "de")
    ]
    assert json.loads(outputs[0])["entities"] != json.loads(outputs[1])["entities"]


def test_data_or_options_that_conflict_with_the_embeddings_are_rejected(
    backbone, languages, tmp_path
):
    dutch = [toy.translate_to_dialect(document, "nl") for document in toy.make_corpus(40)]
    options = toy.make_training_options(backbone, model={"languages": languages})
    with pytest.raises(DataError, match="in 'nl', and only de, en, es"):
        polyspan.train(dutch, tmp_path / "m", options=options)
    wider = replace(options, model=ModelConfig(languages=languages, bottleneck_width=9))
    with pytest.raises(OptionError, match="bottleneck_width=9"):
        polyspan.train(dutch, tmp_path / "m", options=wider)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("languages.json", '{"format": 9}', "format 9.*Upgrade"),
        ("languages.json", "[1", "is damaged"),
        ("generator.safetensors", "", "missing or damaged"),
    ],
)
def test_damaged_embeddings_raise_a_specific_error(languages, tmp_path, name, content, message):
    (shutil.copytree(languages, tmp_path / "copy") / name).write_text(content)
    with pytest.raises(ModelError, match=message):
        polyspan.read_languages(tmp_path / "copy")


def test_the_commands_train_plot_and_align(run, backbone, tmp_path):
    files = toy.write_parallel_corpus(tmp_path, ("en", "nl"))
    flags = ["--backbone", backbone, "--pairs", 50]
    assert "held-out pairs: F1" in run("languages", "train", *files, "-o", "l", *flags)
    run("languages", "plot", "l", "-o", "map.svg")
    assert ">nl<" in (tmp_path / "map.svg").read_text()
    pair = ["Ada saw $Oslo$", "Oslo saw Ada", "--backbone", backbone, "-o", "pair.png"]
    rows = [line.split("\t")[:2] for line in run("languages", "align", *pair).splitlines()]
    assert [row for row in rows if row[0] != "$"] == [[word] * 2 for word in ("Ada", "saw", "Oslo")]
    assert (tmp_path / "pair.png").read_bytes().startswith(b"\x89PNG")
    assert "has 0 words" in run("languages", "align", " ", "Oslo", fails=True)


def test_parallel_files_are_grouped_by_name_without_the_language(tmp_path):
    contents = {
        "x.de-en.de": "ä\r\n\r\nb",
        "x.de-en.en": "c\nd\ne\n\n",
        "deu.txt": "f",
        "FR.TXT": "g",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content.encode("utf-16" if "ä" in content else "utf-8"))
    assert read_parallel_corpora(tmp_path / name for name in contents) == [
        {"de": ["ä", "", "b"], "en": ["c", "d", "e"]},
        {"de": ["f"], "fr": ["g"]},
    ]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"en.txt": "a\nb", "de.txt": "a"}, "de.txt has 1 lines"),
        ({"en.txt": "a", "news.de": "a"}, "has no translation"),
        ({"en.txt": "a", "de.txt": "\n"}, "de.txt is empty"),
        ({"english.txt": "a"}, "language code"),
        ({"de.txt": "a", "deu.txt": "a"}, "both in 'de'"),
        ({"en.txt": "a\n" * 200, "de.txt": "b\n" * 200}, "too few different lines"),
    ],
)
def test_invalid_parallel_text_is_rejected(tmp_path, contents, message):
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        polyspan.train_languages([tmp_path / name for name in contents], tmp_path / "l")


@pytest.mark.parametrize("name", ["de", "DE", "deu", " de-AT", "de_CH.UTF-8"])
def test_language_tags_normalize_to_one_code(name):
    assert normalize_language_code(name) == "de"
