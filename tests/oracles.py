"""Brute-force reference implementations of the linear-chain CRF, for two entity labels."""

import itertools
import re

import numpy as np

LABEL_COUNT = 2
TAG_NAMES = ["O", *(prefix + label for label in "xy" for prefix in "BIES")]


def iter_valid_paths(word_count):
    """Yield every valid BIOES sequence of `word_count` tags, as indices into TAG_NAMES."""
    for path in itertools.product(range(len(TAG_NAMES)), repeat=word_count):
        if re.fullmatch(r"(O|S.|B(.)(I\2)*E\2)*", "".join(TAG_NAMES[tag] for tag in path)):
            yield path


def compute_path_probabilities(emissions, transitions):
    """Return the probability of each valid tag sequence, keyed by its tuple of tag indices.

    `emissions` is [words, tags] and `transitions` is [tags, tags]. A sequence is scored as if an
    O tag preceded and followed it.
    """
    paths = list(iter_valid_paths(len(emissions)))
    scores = np.array(
        [
            emissions[range(len(path)), path].sum() + transitions[(0, *path), (*path, 0)].sum()
            for path in paths
        ]
    )
    return dict(zip(paths, np.exp(scores - np.logaddexp.reduce(scores)), strict=True))


def make_random_scores(seed, word_count):
    """Return random emissions [`word_count`, tags] and transitions [tags, tags] from `seed`."""
    rng = np.random.default_rng(seed)
    return 3 * rng.normal(size=(word_count, 9)), rng.normal(size=(9, 9))
