"""The time and memory of `polyspan graph`, and the accuracy of name clustering on Re-DocRED."""

import argparse
import json
import random
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import polyspan
from benchmarks.common import print_machine, print_table, run_polyspan
from polyspan import Document, Entity
from polyspan.text.names import cluster_entities

_HELD_OUT_DOCUMENT_COUNT = 100  # the test split of recipes/redocred.py
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_BIOGRAPHIES_PER_DOCUMENT, _RELATIONS_PER_BIOGRAPHY = 5, 4


def generate_records(relation_count: int) -> Iterator[dict[str, Any]]:
    """Yield extraction results with `relation_count` relations, most of which are distinct."""
    rng = random.Random(0)

    def draw_word() -> str:
        return "".join(rng.choices(_SYLLABLES, k=3)).title()

    people = [f"{draw_word()} {draw_word()}" for _ in range(relation_count // 4)]
    companies = [f"{draw_word()} {rng.choice(['AG', 'Inc.', 'Bank'])}" for _ in people[::5]]
    cities = [draw_word() for _ in people[::20]]
    for index in range(relation_count // (_BIOGRAPHIES_PER_DOCUMENT * _RELATIONS_PER_BIOGRAPHY)):
        text, entities, relations = "", [], []
        for person in rng.sample(people, _BIOGRAPHIES_PER_DOCUMENT):
            date = f"{rng.randint(1, 28)} {rng.choice(['May', 'June'])} {rng.randint(1900, 2000)}"
            for subject, facts in (
                (person, [("born_in", "LOC", rng.choice(cities)), ("born_on", "DATE", date)]),
                (person.split()[1], [("works_for", "ORG", rng.choice(companies))]),
                (person.split()[1], [("spouse_of", "PER", rng.choice(people))]),
            ):
                start, head, first_relation = len(text), len(entities), len(relations)
                for label, entity_label, name in [("", "PER", subject), *facts]:
                    if label:
                        text += f" is, as the newspaper reported last week, {label} "
                        score = round(rng.uniform(0.5, 1), 4)
                        relations.append(
                            {"head": head, "tail": len(entities), "label": label, "score": score}
                        )
                    span = {"start": len(text), "end": len(text) + len(name)}
                    entities.append({**span, "label": entity_label, "text": name, "score": 0.99})
                    text += name
                for relation in relations[first_relation:]:
                    relation["evidence"] = [[start, len(text) + 1]]
                text += ". "
        yield {"id": f"article-{index}", "text": text, "entities": entities, "relations": relations}


def measure_speed(relation_count: int, suffixes: list[str]) -> Iterator[list[object]]:
    """Yield the command's CPU seconds and peak megabytes for each of `suffixes`, then by stage."""
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory) / "results.jsonl"
        with input_path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(item) + "\n" for item in generate_records(relation_count))
        for suffix in suffixes:
            start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            result = run_polyspan("graph", input_path, "-o", Path(directory) / f"graph.{suffix}")
            cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
            yield [f"command, {suffix}", cpu_seconds, round(result.peak_megabytes)]
        yield from measure_stages(input_path)


def measure_stages(input_path: Path) -> Iterator[list[object]]:
    """Yield the CPU seconds that `build_graph` spends on reading `input_path`, and on merging."""
    read_seconds = 0.0

    def read_documents() -> Iterator[Document]:
        nonlocal read_seconds
        start_time = time.process_time()
        for document in polyspan.read(input_path):
            read_seconds += time.process_time() - start_time
            yield document
            start_time = time.process_time()

    start_time = time.process_time()
    polyspan.build_graph(read_documents())
    total_seconds = time.process_time() - start_time
    yield ["build_graph, reading", read_seconds, ""]
    yield ["build_graph, merging", total_seconds - read_seconds, ""]


def read_gold_entities(data_directory: Path) -> Iterator[list[tuple[Entity, int]]]:
    """Yield each Re-DocRED document's mentions, with their cluster indices, in text order."""
    paths = (
        data_directory / f"relations/re-docred/{name}_revised.json" for name in ("dev", "test")
    )
    records = [record for path in paths for record in json.loads(path.read_bytes())]
    for record in records[:-_HELD_OUT_DOCUMENT_COUNT]:
        mentions = {}
        for cluster_index, cluster in enumerate(record["vertexSet"]):
            for mention in cluster:
                sentences = record["sents"][: mention["sent_id"] + 1]
                words = [*sentences[:-1], sentences[-1][: mention["pos"][0]]]
                start = sum(len(word) + 1 for sentence in words for word in sentence)
                entity = Entity(
                    start, start + len(mention["name"]), mention["type"], mention["name"]
                )
                mentions[start, entity.end] = entity, cluster_index
        yield [mentions[span] for span in sorted(mentions)]


def measure_accuracy(data_directory: Path) -> Iterator[list[object]]:
    """Yield the pairwise precision and recall of clustering and of string equality, by label."""
    counts: Counter[tuple[str, str, bool, bool]] = Counter()
    for mentions in read_gold_entities(data_directory):
        clusters = cluster_entities([entity for entity, _ in mentions], "en")
        predicted = {index: id(item) for item in clusters for index in item.entity_indices}
        for left, right in combinations(range(len(mentions)), 2):
            (first, first_cluster), (second, second_cluster) = mentions[left], mentions[right]
            for method, is_predicted in (
                ("name matching", predicted[left] == predicted[right]),
                ("equal strings", (first.text, first.label) == (second.text, second.label)),
            ):
                for label in (first.label, "all"):
                    counts[label, method, is_predicted, first_cluster == second_cluster] += 1
    for label in ("PER", "ORG", "LOC", "all"):
        for method in ("name matching", "equal strings"):
            correct = counts[label, method, True, True]
            predicted_count = correct + counts[label, method, True, False]
            gold_count = correct + counts[label, method, False, True]
            yield [label, method, 100 * correct / predicted_count, 100 * correct / gold_count]


def main() -> None:
    """Print the accuracy table if --data is given, and otherwise the speed table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the data directory, to measure accuracy")
    parser.add_argument("--relations", type=int, default=1_000_000, help="the corpus size")
    parser.add_argument("--formats", nargs="*", default=["parquet", "graphml"], help="suffixes")
    arguments = parser.parse_args()
    if arguments.data:
        print_table(["Label", "Method", "Precision", "Recall"], measure_accuracy(arguments.data))
    else:
        print_machine("polyspan")
        header = ["Run", "CPU seconds", "Peak MB"]
        print_table(header, measure_speed(arguments.relations, arguments.formats))


if __name__ == "__main__":
    main()
