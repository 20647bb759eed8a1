"""Measure zero-shot transfer: train on English, optionally adapt, and evaluate every language."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import get_args

import polyspan
from benchmarks.common import (
    add_work_argument,
    compute_f1_percent,
    create_argument_parser,
    print_machine,
    print_table,
)
from benchmarks.protocols import PROTOCOLS, create_protocol, read_run_record
from polyspan import Document, ModelConfig, TrainingOptions
from polyspan.config import RelationHeadType, StudentSize


def lowercase_document(document: Document) -> Document:
    """Return `document` in lower case, except for characters whose length would change."""
    text = "".join(char if len(char.lower()) > 1 else char.lower() for char in document.text)
    entities = [replace(entity, text="") for entity in document.entities or ()]
    return replace(document, text=text, entities=entities)


def resolve_run(arguments: argparse.Namespace) -> tuple[Path, TrainingOptions]:
    """Return the model directory and the training options for the parsed `arguments`.

    The directory name includes every option that was given, so different runs do not collide.
    """
    name = f"{arguments.protocol}-{Path(arguments.backbone).name}-{arguments.seed}"
    options = TrainingOptions(
        model=ModelConfig(backbone=arguments.backbone), seed=arguments.seed, epochs=arguments.epochs
    )
    if arguments.epochs:
        name += f"-{arguments.epochs}-epochs"
    if arguments.lower_case is not None:
        options = replace(options, lower_case=arguments.lower_case)
        name += f"-lower-{options.lower_case}"
    if arguments.start:
        options = replace(options, start=arguments.start)
        name += f"-from-{Path(arguments.start).name}"
    if relation_head := arguments.relation_head:
        options = replace(options, model=replace(options.model, relation_head=relation_head))
        name += f"-{relation_head}"
    return arguments.work / name, options


def main() -> None:
    """Train or reuse a model, and print its F1 for each task, precision and language."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("protocol", choices=PROTOCOLS)
    add_work_argument(parser)
    parser.add_argument("--backbone", default=ModelConfig.backbone)
    parser.add_argument("--from", dest="start", help="a model to fine-tune, such as builtin")
    parser.add_argument("--seed", type=int, default=TrainingOptions.seed)
    parser.add_argument("--epochs", type=int, help="override the default number of epochs")
    parser.add_argument("--lower-case", type=float, help="the fraction of text to lowercase")
    parser.add_argument("--relation-head", choices=get_args(RelationHeadType))
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--float32", action="store_true", help="also evaluate in float32")
    parser.add_argument(
        "--adapt", choices=get_args(StudentSize), help="adapt to all target languages in one run"
    )
    arguments = parser.parse_args()

    protocol = create_protocol(arguments.protocol, arguments.data)
    model_directory, options = resolve_run(arguments)
    protocol.train_model(model_directory, options)
    if arguments.adapt:
        model_directory = protocol.adapt_to_all_targets(model_directory, arguments.adapt)
    is_macro = arguments.protocol == "relx"

    def iter_rows() -> Iterator[list[object]]:
        test_sets = [
            list(protocol.read_split(code, arguments.split)) for code in protocol.languages
        ]
        test_sets.insert(0, list(map(lowercase_document, test_sets[0])))
        for precision in ("int8", "float32")[: 1 + arguments.float32]:
            extractor = polyspan.load(model_directory, precision=precision)
            reports = [polyspan.evaluate(extractor, documents) for documents in test_sets]
            for task in reports[0].tasks:
                scores = [
                    compute_f1_percent(report.tasks[task], macro=is_macro) for report in reports
                ]
                target_scores = scores[2:]
                yield [task, precision, *scores, fmean(target_scores) if target_scores else ""]

    print_machine("polyspan", "torch", "onnxruntime")
    print(f"{model_directory.name}, {arguments.split} sets: {read_run_record(model_directory)}\n")
    metric = "macro F1" if is_macro else "micro F1"
    header = [metric, "precision", "en, lower case", *protocol.languages, "mean of targets"]
    print_table(header, iter_rows())


if __name__ == "__main__":
    main()
