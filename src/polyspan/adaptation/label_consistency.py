"""Refinement of a CRF's pseudo-labels, by label consistency across occurrences of the same word.

This is the only module of adaptation that knows the BIOES tags.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyspan.config import AdaptOptions
from polyspan.decoding import bioes
from polyspan.decoding.crf import CrfDecoder
from polyspan.decoding.protocol import EntityDecoder, WordConstraints
from polyspan.engines.protocol import FloatArray
from polyspan.nn.heads.protocol import MASKED_LOGIT
from polyspan.training.example_building import PseudoLabeledExample

_PROBABILITY_FLOOR = 0.02  # without it, a large corpus would override any context
_ENTITY_BONUS = 1.0  # in a new language, false negatives are more common than false positives
_FUNCTION_WORD_FREQUENCY = 0.001


def refine_entity_labels(
    examples: Sequence[PseudoLabeledExample],
    constraints: Sequence[WordConstraints],
    decoder: EntityDecoder,
    options: AdaptOptions,
) -> list[PseudoLabeledExample]:
    """Return `examples` with their tag logits masked, biased towards consistency and sharpened.

    `constraints` mask the logits in place. They are then biased towards the tags of the same word
    elsewhere, and divided by `options.temperature`. An example's `is_selected` says that `decoder`
    gives each word's best tag a marginal of at least `options.min_confidence`.
    """
    assert isinstance(decoder, CrfDecoder)
    logits = [example.teacher_tag_logits for example in examples]
    for sentence_logits, sentence_constraints in zip(logits, constraints, strict=True):
        bioes.apply_constraints(sentence_logits, sentence_constraints, MASKED_LOGIT)
    words = [
        example.sentence.text[start:end]
        for example in examples
        for start, end in example.sentence.words
    ]
    marginals = decoder.compute_marginals(logits).astype(np.float32)
    bias = compute_label_consistency_bias(words, marginals)
    boundaries = np.cumsum([len(sentence_logits) for sentence_logits in logits])[:-1]
    logits = np.split(np.concatenate(logits) + bias, boundaries)
    confidences = np.split(decoder.compute_marginals(logits).max(axis=1), boundaries)
    return [
        replace(
            example,
            teacher_tag_logits=sentence_logits / options.temperature,
            is_selected=bool(confidence.min() >= options.min_confidence),
        )
        for example, sentence_logits, confidence in zip(examples, logits, confidences, strict=True)
    ]


def compute_label_consistency_bias(words: Sequence[str], marginals: FloatArray) -> FloatArray:
    """Return [words, tags]: the log of each tag's mean probability at a word's other occurrences.

    `marginals` [words, tags] holds the tag probabilities of `words`. The bias is zero unless the
    word is capitalized, or is rare and in a script without case. A function word such as "de" is
    nearly always outside an entity, so a bias would split every name that contains it. The means
    are smoothed, and a capitalized word's O tag is lowered by `_ENTITY_BONUS`.
    """
    vocabulary: dict[str, int] = {}
    word_ids = [  # BONN in a headline is the same word as Bonn
        vocabulary.setdefault(word.title() if word.isupper() else word, len(vocabulary))
        for word in words
    ]
    totals = np.zeros((len(vocabulary), marginals.shape[1]), np.float32)
    np.add.at(totals, word_ids, marginals)
    counts = np.maximum(totals[word_ids] - marginals, 0) + 1 / marginals.shape[1]
    bias: FloatArray = np.log(counts / counts.sum(axis=1, keepdims=True) + _PROBABILITY_FLOOR)

    is_capitalized = np.array([word[0].isupper() for word in words])
    is_caseless = np.array(
        [word[0].isalpha() and word[0].upper() == word[0].lower() for word in words]
    )
    is_rare = np.bincount(word_ids)[word_ids] < _FUNCTION_WORD_FREQUENCY * len(words)
    bias[is_capitalized, bioes.OUTSIDE] -= _ENTITY_BONUS
    bias[~(is_capitalized | is_caseless & is_rare)] = 0
    return bias
