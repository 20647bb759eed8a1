"""Builds the training data of each step of the recipe from weighted samples of the corpora."""

import lzma
import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

from polyspan import Document
from polyspan.inference.extractor import Extractor
from polyspan.text.segmentation import split_into_sentence_documents
from recipes import knowledgenet, news, redocred, wikipedia
from recipes.entity_corpora import read_entity_corpus, sample_documents, sample_entity_corpora
from recipes.fewrel import read_fewrel
from recipes.held_out import remove_test_sentences
from recipes.labels import ENTITIES, NAME_LABELS, RELATIONS
from recipes.negation import generate_negations
from recipes.statements import PATTERN_FILES, collect_names, generate_statements, read_patterns

_LATIN_SCRIPT_LANGUAGES = frozenset({"eng", "deu", "spa", "fra", "por", "ita", "nld", "pol", "tur"})
# News lines per language: with and without a relation for the teacher, and any for the student.
_POSITIVE_LINE_COUNT, _NEGATIVE_LINE_COUNT, _STUDENT_LINE_COUNT = 70, 110, 1150
_KNOWLEDGENET_DEV_SIZE = 300
# Web text seldom states the other relations, so its entity pairs serve as negatives for them.
_RELATIONS_IN_WEB_TEXT = frozenset({"located_in", "works_for", "leads"})
# KnowledgeNet annotates only CEO, so it has sentences with these words as negatives for `leads`.
_LEADER_PATTERN = re.compile(r"president|chair|director|\bhead|leader|chief|\bled\b", re.IGNORECASE)
# Corpus language -> the pattern file that lists its month names.
_PATTERN_LANGUAGES = {"en": "eng", "de": "deu", "pt": "por"}
# Unlabeled corpus -> words from random sentences, and words from sentences with a relation cue.
_UNLABELED_WORD_COUNTS = {
    "en.wikipedia": (45_000, 25_000),
    "de.wikipedia": (80_000, 60_000),
    "es.parlamint": (15_000, 0),
}
_RELATION_CUE_PATTERN = re.compile(
    r"\b(born|married|wife|son of|daughter|founded|based in|geboren|Sohn|Tochter|Vater|Ehefrau|"
    r"Sitz|Gründer|Vorsitzende)\b|gründete?\b|heiratete?\b|\(\* "
)


@dataclass
class Mixture:
    """Samples training data from the corpora under `data_directory`, with the generator `rng`.

    Every annotated document sets `covers`, so training infers no label coverage.
    """

    data_directory: Path
    rng: random.Random

    def build_tagger_data(self) -> tuple[list[Document], list[Document]]:
        """Return the train and dev documents of the entity-only tagger."""
        train = sample_entity_corpora(self._entity_directory, 1, self.rng)
        train += self._sample_documents(self._redocred_sentences, 2500)
        return remove_test_sentences(train, self.data_directory), self._read_shared_dev()

    def build_teacher_data(self, tagger: Extractor) -> tuple[list[Document], list[Document]]:
        """Return the train and dev documents of the joint entity and relation model.

        `tagger` adds the entities that the relation corpora do not annotate.
        """
        knowledgenet_train, with_pronouns, dev = self._split_knowledgenet(tagger)
        rare = list(filter(_has_rare_relation, self._redocred_sentences))
        common = [
            sentence
            for sentence in self._redocred_sentences
            if _has_entity_pair(sentence) and not _has_rare_relation(sentence)
        ]
        news_by_language = self._annotate_news(tagger)
        wikipedia_train = wikipedia.read_split(self.data_directory, "train")
        train = [
            *wikipedia_train * 3,
            *filter(_has_entity_pair, knowledgenet_train),
            *(sentence for sentence in knowledgenet_train if sentence.relations),
            *self._sample_documents(with_pronouns, 900),
            *chain.from_iterable(map(generate_negations, knowledgenet_train)),
            *rare * 2,
            *self._sample_documents(common, 1400),
            *read_fewrel(self.data_directory / "relations/fewrel/val_wiki.json", tagger),
            *chain.from_iterable(news_by_language.values()),
            *news_by_language["eng"],
            *(line for line in news_by_language["eng"] if line.relations),
            *self._generate_statements(knowledgenet_train + wikipedia_train, news_by_language),
            *(
                _mark_relation_negatives(_mark_date_negative(sentence))
                for sentence in sample_entity_corpora(self._entity_directory, 0.55, self.rng)
            ),
        ]
        dev += wikipedia.read_split(self.data_directory, "dev")
        return remove_test_sentences(train, self.data_directory), dev + self._read_shared_dev()

    def build_student_data(self, teacher_documents: list[Document]) -> Iterator[Document]:
        """Yield distinct unlabeled sentences for distillation.

        They are the text of `teacher_documents`, more from the same corpora, and other raw text.
        """
        news_samples = (
            self._sample_documents(self._read_news(language), _STUDENT_LINE_COUNT)
            for language in news.LANGUAGES
        )
        unlabeled_samples = (
            self._sample_unlabeled_text(corpus_name, *word_counts)
            for corpus_name, word_counts in _UNLABELED_WORD_COUNTS.items()
        )
        names = collect_names(
            document
            for document in teacher_documents
            if document.language in {*_LATIN_SCRIPT_LANGUAGES, "en", "de"}
        )
        statements = (
            generate_statements(language, names, 8, self.rng) for language in ("deu", "spa")
        )
        entity_sample = sample_entity_corpora(self._entity_directory, 0.4, self.rng)
        documents = chain(
            teacher_documents, entity_sample, *news_samples, *unlabeled_samples, *statements
        )
        texts = dict.fromkeys(
            document.text for document in remove_test_sentences(documents, self.data_directory)
        )
        return (Document(text, language="mul", sentences=[(0, len(text))]) for text in texts)

    def _split_knowledgenet(
        self, tagger: Extractor
    ) -> tuple[list[Document], list[Document], list[Document]]:
        """Return KnowledgeNet's train sentences, their originals that have pronouns, and dev.

        Train and dev have names instead of pronouns, and the entities that `tagger` adds.
        """
        path, folds = self.data_directory / knowledgenet.ARCHIVE_PATH, (1, 2, 3)
        with_names = knowledgenet.read_with_pronouns_replaced(path, folds)
        versions = list(
            zip(
                map(_mark_leads_unannotated, add_predicted_entities(tagger, with_names)),
                map(_mark_leads_unannotated, knowledgenet.read_as_published(path, folds)),
                strict=True,
            )
        )
        random.Random(0).shuffle(versions)
        dev, train = versions[:_KNOWLEDGENET_DEV_SIZE], versions[_KNOWLEDGENET_DEV_SIZE:]
        return (
            [rewritten for rewritten, _ in train],
            [original for rewritten, original in train if original.text != rewritten.text],
            [rewritten for rewritten, _ in dev],
        )

    def _annotate_news(self, tagger: Extractor) -> dict[str, list[Document]]:
        """Return, by language, news lines with relations between the entities of `tagger`.

        Every line has at least two entities. Languages other than English are sampled.
        """
        facts_by_line = news.read_facts()
        english_by_id = {
            line.id: news.attach_facts(line, facts_by_line[int(line.id or 0)])
            for line in filter(_has_entity_pair, tagger.pipe(self._read_news("eng")))
        }
        news_by_language = {"eng": list(english_by_id.values())}
        for language in news.LANGUAGES[1:]:
            lines = [line for line in self._read_news(language) if line.id in english_by_id]
            positives = [line for line in lines if english_by_id[line.id].relations]
            negatives = [line for line in lines if not english_by_id[line.id].relations]
            sample = self._sample_documents(positives, _POSITIVE_LINE_COUNT)
            sample += self._sample_documents(negatives, _NEGATIVE_LINE_COUNT)
            news_by_language[language] = [
                news.project_relations(english_by_id[line.id], line)
                for line in filter(_has_entity_pair, tagger.pipe(sample))
            ]
        return news_by_language

    def _generate_statements(
        self, latin_documents: list[Document], news_by_language: dict[str, list[Document]]
    ) -> Iterator[Document]:
        """Yield each language's patterns, filled with names from its `news_by_language`.

        Languages in the Latin script also take names from `latin_documents`.
        """
        for language in PATTERN_FILES:
            extra_documents = latin_documents if language in _LATIN_SCRIPT_LANGUAGES else []
            names = collect_names(news_by_language[language] + extra_documents)
            repeat_count = 10 if language in ("eng", "spa") else 7
            yield from generate_statements(language, names, repeat_count, self.rng)

    def _sample_unlabeled_text(
        self, corpus_name: str, random_word_count: int, cue_word_count: int
    ) -> Iterator[Document]:
        """Return the first sentences of random paragraphs of the corpus `corpus_name`.

        `random_word_count` words are from any paragraphs, and `cue_word_count` from those that
        start with a relation cue.
        """
        path = self.data_directory / f"text/{corpus_name}.txt.xz"
        with lzma.open(path, "rt", encoding="utf-8") as file:
            paragraphs = [line.strip() for line in file if len(line) > 100]
        self.rng.shuffle(paragraphs)
        with_cues = (
            paragraph
            for paragraph in reversed(paragraphs)
            if _RELATION_CUE_PATTERN.search(paragraph[:150])
        )
        return chain(
            _iter_first_sentences(paragraphs, random_word_count),
            _iter_first_sentences(with_cues, cue_word_count),
        )

    def _read_news(self, language: str) -> list[Document]:
        """Return the NTREX lines of `language` that are not held out."""
        return news.read_news(self.data_directory / news.NTREX_DIRECTORY, language)

    def _sample_documents(self, documents: list[Document], size: int) -> list[Document]:
        return sample_documents(documents, size, self.rng)

    def _read_shared_dev(self) -> list[Document]:
        """Return the Re-DocRED and English-EWT dev sentences of both the tagger and the teacher."""
        web_sentences = read_entity_corpus(self._entity_directory, "uner/*/en_ewt-*-dev.iob2", "en")
        web_sample = sample_documents(web_sentences, 400, random.Random(0))
        return redocred.read_split(self.data_directory, "dev") + web_sample

    @property
    def _entity_directory(self) -> Path:
        return self.data_directory / "entities"

    @cached_property
    def _redocred_sentences(self) -> list[Document]:
        return redocred.read_split(self.data_directory, "train")


def _iter_first_sentences(paragraphs: Iterable[str], word_limit: int) -> Iterator[Document]:
    """Yield the first sentence of each of `paragraphs`, up to `word_limit` words in total.

    First sentences contain the most names.
    """
    for paragraph in paragraphs:
        sentence = next(split_into_sentence_documents(Document(paragraph[:1000])))
        if (word_limit := word_limit - len(sentence.text.split())) < 0:
            return
        yield sentence


def _has_entity_pair(document: Document) -> bool:
    return len(document.entities or ()) > 1


def _has_rare_relation(document: Document) -> bool:
    """Return whether `document` has a relation other than located_in, the most frequent one."""
    return any(relation.label != "located_in" for relation in document.relations or ())


def _mark_relation_negatives(sentence: Document) -> Document:
    """Return `sentence`, if it is from English-EWT, as a negative for the uncommon relations."""
    if "ewt" not in sentence.place:
        return sentence
    covers = (sentence.covers or NAME_LABELS) | (RELATIONS.keys() - _RELATIONS_IN_WEB_TEXT)
    return replace(sentence, relations=[], covers=covers)


def _mark_date_negative(sentence: Document) -> Document:
    """Return `sentence` as a negative for DATE if it has no digit, month name or word for century.

    Without such negatives, the model predicts DATE for unusual words, such as "Apple-Gründer".
    """
    language = _PATTERN_LANGUAGES.get(sentence.language or "")
    if language is None or _compile_date_pattern(language).search(sentence.text):
        return sentence
    return replace(sentence, covers=frozenset(ENTITIES))


@cache
def _compile_date_pattern(language: str) -> re.Pattern[str]:
    """Return a pattern for a digit, a word for century, or a month name of `language`."""
    cues = [r"\d", "centur", "jahrhundert", "século", *read_patterns(language)["months"].split()]
    return re.compile("|".join(cues), re.IGNORECASE)


def _mark_leads_unannotated(sentence: Document) -> Document:
    """Return `sentence` without `leads` in its `covers` if it has a word for a leader."""
    if sentence.covers is None or not _LEADER_PATTERN.search(sentence.text):
        return sentence
    return replace(sentence, covers=sentence.covers - {"leads"})


def add_predicted_entities(tagger: Extractor, documents: list[Document]) -> Iterator[Document]:
    """Yield `documents` with the entities of `tagger` that overlap none of their gold entities.

    Pairs with these model-labeled entities are the hard negatives.
    """
    for document, prediction in zip(documents, tagger.pipe(documents), strict=True):
        gold_entities = document.entities or ()
        added_entities = [
            entity
            for entity in prediction.entities or ()
            if all(entity.end <= gold.start or gold.end <= entity.start for gold in gold_entities)
        ]
        yield replace(document, entities=[*gold_entities, *added_entities])
