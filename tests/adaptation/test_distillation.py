import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import toy

import polyspan
from polyspan import AdaptOptions, Document, Progress
from polyspan.adaptation import distillation
from polyspan.engines.onnx.cache import ModelCache
from polyspan.engines.torch import Network
from polyspan.inference.routing import StudentRouter
from polyspan.inference.torch_loading import load_torch_extractor
from polyspan.nn import pruning
from polyspan.nn.factory import TransformerEncoderFactory, build_model
from polyspan.nn.pruning import KeepRatios, prune_to_student
from polyspan.storage.backbone import pin_backbone
from polyspan.storage.saved_model import STUDENT_ENCODER_KEY, STUDENT_GRAPH_FILE, load_saved_model
from polyspan.text.batches import stack_windows
from polyspan.text.segmentation import segment_document
from polyspan.text.windows import Window, WindowSplitter
from polyspan.training import loop

CPU = torch.device("cpu")
OUT_OF_DOMAIN_TEXT = "Xqzv Ada jjkw qqzx Oslo 北京 wvvk."


def build_windows(model, documents):
    window_splitter = WindowSplitter(
        TransformerEncoderFactory(load_saved_model(model).manifest.backbone).tokenizer, 40
    )
    return [
        window_splitter(sentence)[0]
        for document in documents
        for sentence in segment_document(document)
    ]


@pytest.mark.parametrize("architecture", ["bert", "xlm-roberta"])
def test_student_with_all_units_reproduces_teacher_states(
    backbones, model, architecture, monkeypatch
):
    monkeypatch.setattr(pruning, "_RIDGE_PENALTY", 1e-4)
    encoder_factory = TransformerEncoderFactory(pin_backbone(str(backbones[architecture])))
    config = encoder_factory.resolve_config(polyspan.ModelConfig(context="none"))
    encoder = encoder_factory.build_encoder(config)
    schema = load_saved_model(model).manifest.schema
    teacher = Network(build_model(encoder, config, schema).eval(), schema, CPU, bfloat16=False)
    rng, window_splitter = np.random.default_rng(0), WindowSplitter(encoder_factory.tokenizer, 40)
    texts = [
        Document(" ".join(rng.choice(toy.WORDS + toy.CHARS, 3 + index % 9))) for index in range(400)
    ]
    batch = stack_windows([window_splitter(next(segment_document(text)))[0] for text in texts])
    pruned = prune_to_student(
        teacher.model, [lambda: teacher.forward(batch, None)[1].sum()], KeepRatios(1, 1, 1)
    )
    student = Network(pruned, schema, CPU, bfloat16=False)
    actual, expected = (
        network.encode(batch, None, use_all_threads=True)[0][:, 1:3]
        for network in (student, teacher)
    )
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def test_student_is_smaller_and_keeps_entity_and_relation_f1(fast_model):
    saved_model = load_saved_model(fast_model)
    assert 0 < sum(saved_model.manifest.student.heads) < 4
    test = toy.make_corpus(40, seed=1)
    assert all(
        StudentRouter.from_saved_model(saved_model).is_in_domain([window])
        for window in build_windows(fast_model, test)
    )
    report = polyspan.evaluate(fast_model, test)
    assert len(report.tasks) == 3 and min(scores.micro.f1 for scores in report.tasks.values()) > 0.9


def test_out_of_domain_text_is_routed_to_the_teacher(fast_model, extractor):
    fast, in_domain_text = polyspan.load(fast_model), "Ada was born in Oslo."
    assert fast(OUT_OF_DOMAIN_TEXT) == extractor(OUT_OF_DOMAIN_TEXT) and fast(
        in_domain_text
    ) != extractor(in_domain_text)
    texts = [
        in_domain_text,
        OUT_OF_DOMAIN_TEXT,
        *(document.text for document in toy.make_corpus(30)),
    ]
    assert list(fast.pipe(texts)) == list(map(fast, texts))


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.002), ("int8", 0.05)])
def test_onnx_student_matches_pytorch(fast_model, precision, tolerance):
    onnx_engine = polyspan.load(fast_model, precision=precision).engine
    oracle = load_torch_extractor(fast_model, CPU, Progress(), allow_bfloat16=False).engine
    for window in build_windows(fast_model, toy.make_corpus(10, seed=5)):
        batch = stack_windows([window])
        actual, expected = (
            engine.encode(batch, STUDENT_ENCODER_KEY, use_all_threads=True)[0]
            for engine in (onnx_engine, oracle)
        )
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_packed_windows_give_the_states_of_separate_windows(fast_model, precision):
    engine = polyspan.load(fast_model, precision=precision).engine
    windows = list(build_windows(fast_model, toy.make_corpus(20, seed=5)))
    assert len({len(window.ids) for window in windows}) > 3
    packed, _ = engine.encode(stack_windows(windows), STUDENT_ENCODER_KEY, use_all_threads=False)
    for window, states in zip(windows, packed, strict=True):
        (separate,), _ = engine.encode(
            stack_windows([window]), STUDENT_ENCODER_KEY, use_all_threads=True
        )
        np.testing.assert_array_equal(separate, states[: len(separate)])


def test_student_encodes_a_long_sentence_in_short_windows(fast_model, monkeypatch):
    monkeypatch.setattr("polyspan.inference.routing._STUDENT_WINDOW_PIECES", 12)
    fast, calls = polyspan.load(fast_model), set()
    encode = fast.engine.encode

    def record_call(batch, encoder_key, use_all_threads):
        calls.add((encoder_key, batch.ids.shape[1]))
        return encode(batch, encoder_key, use_all_threads=use_all_threads)

    monkeypatch.setattr(fast.engine, "encode", record_call)
    fast("Carl Dahl works for Acme, far from Lima.")
    assert calls == {(STUDENT_ENCODER_KEY, 12)}


def test_int8_student_has_static_scales_and_fused_biases(fast_model):
    nodes = onnx.load(
        ModelCache(load_saved_model(fast_model), Progress()).get_graph_path(
            STUDENT_GRAPH_FILE, "int8"
        )
    )
    matmuls = [node for node in nodes.graph.node if node.op_type == "MatMulIntegerToFloat"]
    assert matmuls and all(len(node.input) == 7 for node in matmuls)
    assert not any(node.op_type == "ReduceMax" for node in nodes.graph.node)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bfloat16_in_pytorch_gives_the_same_annotations(fast_model, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    # PyTorch emulates bfloat16 on hardware that lacks it.
    monkeypatch.setattr("polyspan.inference.torch_loading.supports_bfloat16", lambda device: True)
    texts = [document.text for document in toy.make_corpus(40, seed=1)]
    extractor = load_torch_extractor(fast_model, torch.device(device), Progress())
    output_types = set()

    def record_output_type(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            output_types.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(record_output_type):
        actual = [
            (toy.get_entity_spans(result), toy.get_triples(result))
            for result in extractor.pipe(texts)
        ]
    expected = polyspan.load(fast_model).pipe(texts)
    assert torch.bfloat16 in output_types
    assert actual == [
        (toy.get_entity_spans(result), toy.get_triples(result)) for result in expected
    ]
    assert any(triples for _, triples in actual)


def test_resumed_run_skips_self_training_and_equals_separate_stages(model, tmp_path, monkeypatch):
    toy.relax_distillation_limits(monkeypatch, min_f1=0)
    texts, options = toy.make_unlabeled_documents(300), AdaptOptions(epochs=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", -1)
        polyspan.adapt(
            model,
            texts,
            tmp_path / "a",
            options=options,
            progress=toy.RecordingProgress(0.6, "epoch"),
        )
    polyspan.adapt(
        model, texts, tmp_path / "a", options=options, progress=(log := toy.RecordingProgress())
    )
    assert "Resuming" in "".join(log.notes) and "Round" not in "".join(log.notes)
    polyspan.adapt(model, texts, tmp_path / "b", options=AdaptOptions(size="full"))
    polyspan.adapt(tmp_path / "b", texts, tmp_path / "c", options=replace(options, rounds=0))
    assert load_saved_model(tmp_path / "a").sha256 == load_saved_model(tmp_path / "c").sha256
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


def test_no_student_is_saved_without_enough_text_prunable_layers_or_agreement(
    run, fast_model, word_layer_model, tmp_path, monkeypatch
):
    toy.write_jsonl(tmp_path / "a.jsonl", toy.make_unlabeled_documents(300))

    def run_adapt(model, output):
        run("adapt", model, "a.jsonl", "-o", output, "--rounds", 0, "--small", "--epochs", 1)
        assert load_saved_model(tmp_path / output).manifest.student is None
        return run.err

    assert f"needs {distillation.MIN_DISTILLATION_WORDS:,} words" in run_adapt(fast_model, "little")
    toy.relax_distillation_limits(monkeypatch, min_f1=1.1)
    assert "only standard BERT layers" in run_adapt(word_layer_model, "other")
    assert "agreement is too low" in run_adapt(fast_model, "poor")
    agreement = json.loads((tmp_path / "poor/training.json").read_text())["student_agreement"]
    assert set(agreement) == {"entities", "relations"}
    assert "one of them" in run("adapt", "m", "a.jsonl", "-o", "x", "--full", "--small", fails=True)


def test_small_student_is_pruned_from_the_stored_fast_student(fast_model, tmp_path, monkeypatch):
    toy.relax_distillation_limits(monkeypatch, min_f1=0)
    options = AdaptOptions(size="small", rounds=0, epochs=1)
    polyspan.adapt(
        fast_model,
        toy.make_unlabeled_documents(300),
        tmp_path / "m",
        options=options,
        progress=(log := toy.RecordingProgress()),
    )
    assert [note for note in log.notes if "Pruning" in note] == [
        "Pruning the model to a small student."
    ]
    fast, small = (
        load_saved_model(directory).manifest.student for directory in (fast_model, tmp_path / "m")
    )
    assert small.size == "small" and sum(small.heads) < sum(fast.heads)


def test_router_separates_languages_that_share_their_most_frequent_pieces():
    rng = np.random.default_rng(0)
    ranks = 1 / np.arange(1, 2001)

    def sample_sentence(language):
        rare_pieces = 20 + 3 * rng.choice(2000, 20, p=ranks / ranks.sum()) + language
        return np.concatenate([rng.integers(4, 20, 8), rare_pieces])

    router = StudentRouter.fit([sample_sentence(0) for _ in range(1000)])
    in_domain_ratios = [
        np.mean(
            [
                router.is_in_domain([Window(sample_sentence(language), None, None)])
                for _ in range(200)
            ]
        )
        for language in (0, 1)
    ]
    assert in_domain_ratios[0] > 0.98 and in_domain_ratios[1] == 0
    assert not router.is_in_domain([Window(np.full(9, 10**6), None, None)])


def test_teacher_reruns_passages_below_min_score(model, fast_model, tmp_path):
    texts = [document.text for document in toy.make_corpus(40, seed=7)]
    teacher, student = (
        list(polyspan.load(directory).pipe(texts)) for directory in (model, fast_model)
    )
    min_scores = [
        min((entity.score for entity in result.entities), default=1) for result in student
    ]
    limit = sorted(min_scores)[len(min_scores) // 2]

    directory = shutil.copytree(fast_model, tmp_path / "with_fallback")
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["student"]["min_score"] = limit
    (directory / "manifest.json").write_text(json.dumps(manifest))
    expected = [
        teacher[index] if score < limit else student[index]
        for index, score in enumerate(min_scores)
    ]
    assert list(polyspan.load(directory).pipe(texts)) == expected
    assert expected not in (teacher, student)


def test_pytorch_inference_does_not_import_training(fast_model):
    code = (
        "import pathlib, sys, torch, polyspan\n"
        "from polyspan.inference.torch_loading import load_torch_extractor\n"
        "directory, device = pathlib.Path(sys.argv[1]), torch.device('cpu')\n"
        "extractor = load_torch_extractor(directory, device, polyspan.Progress())\n"
        "assert extractor('Ada was born in Oslo.').entities\n"
        "assert 'polyspan.training' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, fast_model], check=True)
