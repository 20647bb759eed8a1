"""Fixtures that all tests share: toy backbones and models, a browser, and a CLI runner."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import toy
from filelock import FileLock
from hypothesis import settings

import polyspan
from polyspan.cli.main import main
from polyspan.text.subwords import SubwordTokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Tiny models gain nothing from threads, and on a busy machine they spin waiting for each other.
os.environ["OMP_NUM_THREADS"] = "1"

ARCHITECTURES = ("xlm-roberta", "bert")


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory):
    """Point POLYSPAN_CACHE to a temporary directory."""
    os.environ["POLYSPAN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", params=ARCHITECTURES)
def splitter(request, tmp_path_factory):
    """A toy SubwordTokenizer, for each of ARCHITECTURES."""
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    toy.make_tokenizer(request.param).save(str(path))
    return SubwordTokenizer(path)


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Return `get_or_build(name, build)`, which caches the result of `build(directory)` on disk.

    The xdist workers of a run share the results. Separate runs share them only if the environment
    variable POLYSPAN_TEST_MODELS names a directory.
    """
    run_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_directory = run_directory.parent
    root = Path(os.environ.get("POLYSPAN_TEST_MODELS") or run_directory / "toy-models").resolve()
    root.mkdir(parents=True, exist_ok=True)

    def get_or_build(name, build):
        directory, result_path = root / name, root / f"{name}.pickle"
        with FileLock(root / f"{name}.lock"):
            if not (directory.exists() and result_path.exists()):
                result_path.unlink(missing_ok=True)
                shutil.rmtree(directory, ignore_errors=True)  # left by an interrupted build
                directory.mkdir()
                result_path.write_bytes(pickle.dumps(build(directory)))
            return pickle.loads(result_path.read_bytes())

    return get_or_build


@pytest.fixture(scope="session")
def backbones(build_once):
    """The directories of the toy backbones, by architecture."""
    return {
        name: build_once(name, lambda path, name=name: toy.make_backbone(path, name))
        for name in ARCHITECTURES
    }


@pytest.fixture(scope="session")
def backbone(backbones):
    """The directory of the toy XLM-R backbone."""
    return backbones["xlm-roberta"]


@pytest.fixture(scope="session")
def trained(backbone, build_once):
    """The directory and the report of a model that has learned the toy corpus."""

    def train_model(directory):
        path, dev = directory / "joint", toy.make_corpus(40, seed=1)
        return path, polyspan.train(
            toy.make_corpus(200), path, dev=dev, options=toy.make_training_options(backbone)
        )

    return build_once("trained", train_model)


@pytest.fixture(scope="session")
def model(trained):
    """The directory of a model that has learned the toy corpus."""
    return trained[0]


@pytest.fixture(scope="session")
def word_layer_model(backbones, build_once):
    """A BERT model with word layers from layer 1, long passages and the paired relation head."""

    def train_model(directory):
        config = {
            "word_layer": 1,
            "first_adapted_layer": 1,
            "window_pieces": 12,
            "passage_words": 20,
        }
        config["relation_head"] = "paired"
        options = toy.make_training_options(backbones["bert"], model=config)
        polyspan.train(toy.make_paragraphs(80), directory / "words", options=options)
        return directory / "words"

    return build_once("word_layer_model", train_model)


@pytest.fixture(scope="session")
def languages(backbone, build_once):
    """A directory with embeddings of three toy dialects."""

    def train_embeddings(directory):
        config = polyspan.ModelConfig(backbone=str(backbone), bottleneck_width=8)
        options = polyspan.LanguageOptions(model=config, width=4, pairs=2000, learning_rate=5e-3)
        polyspan.train_languages(
            toy.write_parallel_corpus(directory), directory / "trained", options=options
        )
        return directory / "trained"

    return build_once("languages", train_embeddings)


@pytest.fixture(scope="session")
def generated_model(backbone, languages, build_once):
    """A model with generated adapters, trained on two source languages."""

    def train_model(directory):
        data = [
            toy.translate_to_dialect(document, ("en", "es")[index % 2])
            for index, document in enumerate(toy.make_corpus(240))
        ]
        options = toy.make_training_options(backbone, model={"languages": languages})
        polyspan.train(data, directory / "generated", options=options)
        return directory / "generated"

    return build_once("generated_model", train_model)


@pytest.fixture(scope="session")
def fully_tuned_model(backbone, build_once):
    """A model whose whole backbone was fine-tuned."""

    def train_model(directory):
        options = toy.make_training_options(
            backbone, model={"tuning": "full"}, backbone_learning_rate=3e-3, epochs=4
        )
        polyspan.train(toy.make_corpus(200), directory / "full", options=options)
        return directory / "full"

    return build_once("fully_tuned_model", train_model)


@pytest.fixture(scope="session")
def fast_model(model, build_once):
    """The model of the `model` fixture, with a distilled student."""

    def distill_model(directory):
        options = polyspan.AdaptOptions(rounds=0, epochs=12)
        with pytest.MonkeyPatch.context() as patch:
            toy.relax_distillation_limits(patch)
            polyspan.adapt(
                model, toy.make_unlabeled_documents(400), directory / "fast", options=options
            )
        return directory / "fast"

    return build_once("fast_model", distill_model)


@pytest.fixture(scope="session", params=["model", "word_layer_model"])
def any_model(request):
    """Each of `model` and `word_layer_model`."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def extractor(model):
    """The model of the `model` fixture, loaded."""
    return polyspan.load(model)


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium. The test is skipped if none is installed."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command in `tmp_path`, and return its output, or its error if it fails."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False, status=0):
        monkeypatch.setattr(sys, "argv", ["polyspan", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert isinstance(exit_info.value.code, str) if fails else exit_info.value.code == status
        run_command.out, run_command.err = capsys.readouterr()
        return exit_info.value.code if fails else run_command.out

    return run_command


@pytest.fixture
def page(browser):
    """A browser tab. The test fails if a script in it raises an error."""
    tab, errors = browser.new_page(), []
    tab.on("pageerror", lambda error: errors.append(error))
    yield tab
    tab.close()
    assert not errors
