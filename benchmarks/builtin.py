"""Evaluate the built-in model on held-out data. NER is scored on untokenized sentences."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polyspan
from benchmarks.ablation import create_ablated_extractor
from benchmarks.common import (
    compute_f1_percent,
    create_argument_parser,
    iter_sentences,
    print_machine,
    print_table,
)
from polyspan import Document, Entity
from polyspan.inference.extractor import Extractor
from polyspan.scoring.counts import TaskScores
from polyspan.storage.saved_model import BUILTIN_MODEL_DIRECTORY
from recipes import knowledgenet, news, redfm, redocred
from recipes.labels import NAME_LABELS, SYMMETRIC_RELATIONS, is_demonym
from recipes.mixture import add_predicted_entities

ENTITY_SETS = {
    "English-PUD": "uner/English-PUD/en_pud-ud-test.iob2",
    "German-PUD": "uner/German-PUD/de_pud-ud-test.iob2",
    "Chinese-GSDSIMP": "uner/Chinese-GSDSIMP/zh_gsdsimp-ud-test.iob2",
    "MasakhaNER Swahili": "masakhaner/swa/test.txt",
    "English-EWT": "uner/English-EWT/en_ewt-ud-test.iob2",
    "Portuguese-Bosque": "uner/Portuguese-Bosque/pt_bosque-ud-test.iob2",
    "Serbian-SET": "uner/Serbian-SET/sr_set-ud-test.iob2",
    "AQMAR Arabic": "aqmar/test.txt",
}
PARTS = ("entities", "relations", "news", "student")
STUDENT_TABLE_LANGUAGES = ("eng", "deu", "spa", "rus", "tur", "arb", "hin", "zho-CN", "fin")


def build_score_row(name: str, scores: TaskScores) -> list[object]:
    """Return `name`, the gold count, and the micro precision, recall and F1 of `scores` in %."""
    counts = scores.micro_all_labels
    return [name, counts.gold, 100 * counts.precision, 100 * counts.recall, 100 * counts.f1]


def iter_entity_rows(
    data_directory: Path, extractor: Extractor, teacher: Extractor, spacy_model: str | None
) -> Iterator[list[object]]:
    """Yield the NER scores of `extractor` on each test set under `data_directory`.

    Each row ends with the F1 of `teacher` and, if it is given, that of `spacy_model`.
    """
    for name, relative_path in ENTITY_SETS.items():
        documents = polyspan.read(data_directory / "entities" / relative_path)
        gold = [
            replace(sentence, words=None, sentences=None) for sentence in iter_sentences(documents)
        ]
        scores, teacher_scores = (
            polyspan.evaluate(model, gold, labels=NAME_LABELS).entities
            for model in (extractor, teacher)
        )
        spacy_f1 = compute_spacy_f1(spacy_model, gold) if spacy_model else ""
        yield [*build_score_row(name, scores), compute_f1_percent(teacher_scores), spacy_f1]
    gold = redocred.read_split(data_directory, "test")
    scores = polyspan.evaluate(extractor, gold, labels={"DATE"}).entities
    yield [*build_score_row("DATE in Re-DocRED", scores), "", ""]


def compute_spacy_f1(spacy_model: str, gold: Sequence[Document]) -> float:
    """Return the F1 in % of the spaCy pipeline `spacy_model` on PER, ORG and LOC in `gold`."""
    import spacy

    predicted = [
        Document(doc.text, [Entity(ent.start_char, ent.end_char, ent.label_) for ent in doc.ents])
        for doc in spacy.load(spacy_model).pipe(document.text for document in gold)
    ]
    return compute_f1_percent(polyspan.score(gold, predicted, labels=NAME_LABELS).entities)


def iter_knowledgenet_rows(data_directory: Path, extractor: Extractor) -> Iterator[list[object]]:
    """Yield the relation scores of `extractor` on KnowledgeNet's fold 4 in `data_directory`."""
    path = data_directory / knowledgenet.ARCHIVE_PATH
    report = polyspan.evaluate(extractor, knowledgenet.read_as_published(path, [4]))
    yield build_score_row("as published, arguments given", report.relations_given_entities)
    with_names = knowledgenet.read_with_pronouns_replaced(path, [4])
    report = polyspan.evaluate(extractor, list(add_predicted_entities(extractor, with_names)))
    yield build_score_row(
        "names only, given among the model's others", report.relations_given_entities
    )
    yield build_score_row("names only, from raw text", report.relations)


def iter_redfm_rows(data_directory: Path, extractor: Extractor) -> Iterator[list[object]]:
    """Yield the recall of `extractor` on each language's RED-FM facts in `data_directory`.

    Recall is measured end to end and with gold arguments. Facts with a demonym are skipped.
    """
    for language in redfm.LANGUAGES:
        facts = [
            replace(sentence, sentences=None)
            for sentence in iter_sentences(redfm.read_redfm(data_directory, language))
            if sentence.relations and not _has_demonym_tail(sentence)
        ]
        recalls = []
        for given_entities in (False, True):
            predictions = extractor.pipe(facts, given_entities=given_entities)
            recalls.append(
                100 * sum(map(_is_recalled, facts, predictions, strict=True)) / len(facts)
            )
        yield [language, len(facts), *recalls]


def _has_demonym_tail(gold: Document) -> bool:
    """Return whether the tail of the only relation in `gold` is a demonym annotated as LOC.

    In German and Spanish, the last word of such an adjective is in lower case.
    """
    ((_, _, tail),) = gold.triples()
    last_word = tail.text.replace("-", " ").split()[-1]
    return tail.label == "LOC" and (last_word[0].islower() or is_demonym(tail.text))


def _is_recalled(gold: Document, prediction: Document) -> bool:
    """Return whether `prediction` has the only relation in `gold`, with overlapping arguments.

    Exact spans are not required, because RED-FM's spans can end inside a word.
    """
    ((gold_head, gold_relation, gold_tail),) = gold.triples()
    is_symmetric = gold_relation.label in SYMMETRIC_RELATIONS
    return any(
        (_has_overlap(gold_head, head) and _has_overlap(gold_tail, tail))
        or (is_symmetric and _has_overlap(gold_head, tail) and _has_overlap(gold_tail, head))
        for head, relation, tail in prediction.triples()
        if relation.label == gold_relation.label
    )


def _has_overlap(first: Entity, second: Entity) -> bool:
    return first.start < second.end and second.start < first.end


def iter_news_rows(
    data_directory: Path, extractor: Extractor, languages: Sequence[str]
) -> Iterator[list[object]]:
    """Yield each relation that `extractor` predicts in the held-out news of `languages`.

    That news in `data_directory` has no gold relations, so the rows are for manual review.
    """
    for language in languages:
        lines = news.read_news(data_directory / news.NTREX_DIRECTORY, language, held_out=True)
        for prediction in extractor.pipe(replace(line, sentences=None) for line in lines):
            for head, relation, tail in prediction.triples():
                yield [
                    language,
                    prediction.id,
                    head.text,
                    relation.label,
                    tail.text,
                    relation.score,
                ]


def iter_student_rows(
    data_directory: Path, extractor: Extractor, teacher: Extractor
) -> Iterator[list[object]]:
    """Yield, by language, the lines per second of `teacher` and `extractor`, and their agreement.

    Both extract entities and relations from the held-out news in `data_directory`. Agreement is
    the entity F1 of `extractor` with the predictions of `teacher` as gold.
    """
    news_directory = data_directory / news.NTREX_DIRECTORY
    for model in (extractor, teacher):  # the encoders load on first use
        list(model.pipe(news.read_news(news_directory, "eng")[:40]))
    for language in STUDENT_TABLE_LANGUAGES:
        texts = [line.text for line in news.read_news(news_directory, language, held_out=True)]
        predictions, rates = [], []
        for model in (teacher, extractor):
            start_time = time.perf_counter()
            predictions.append(list(model.pipe(texts)))
            rates.append(len(texts) / (time.perf_counter() - start_time))
        agreement = compute_f1_percent(polyspan.score(*predictions).entities)
        yield [language, *map(round, rates), rates[1] / rates[0], agreement]


def main() -> None:
    """Print the tables that --parts selects."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("--model", type=Path, default=BUILTIN_MODEL_DIRECTORY)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--spacy", help="the name or directory of a spaCy model to compare with")
    parser.add_argument("--news", nargs="+", default=["eng", "deu", "spa", "rus", "zho-CN", "arb"])
    arguments = parser.parse_args()
    data_directory, extractor = arguments.data, polyspan.load(arguments.model)
    teacher = create_ablated_extractor(arguments.model, extractor, disable_student=True)
    print_machine("polyspan", "onnxruntime")
    score_columns = ["gold", "precision", "recall", "F1"]
    if "entities" in arguments.parts:
        header = ["entities", *score_columns, "without the student", "spaCy"]
        print_table(header, iter_entity_rows(data_directory, extractor, teacher, arguments.spacy))
    if "student" in arguments.parts:
        header = ["NTREX", "lines/s without the student", "with it", "ratio", "agreement"]
        print_table(header, iter_student_rows(data_directory, extractor, teacher))
    if "relations" in arguments.parts:
        header = ["KnowledgeNet fold 4", *score_columns]
        print_table(header, iter_knowledgenet_rows(data_directory, extractor))
        header = ["RED-FM", "facts", "recall, raw text", "recall, arguments given"]
        print_table(header, iter_redfm_rows(data_directory, extractor))
    if "news" in arguments.parts:
        header = ["NTREX", "line", "head", "relation", "tail", "score"]
        print_table(header, iter_news_rows(data_directory, extractor, arguments.news))


if __name__ == "__main__":
    main()
