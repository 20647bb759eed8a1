"""The BIOES tagging scheme. Tag 0 is O, and label `i` has the four tags from `1 + 4 * i`."""

import numpy as np
from numpy.typing import NDArray

from polyspan.decoding.protocol import Scores, WordConstraints

OUTSIDE = 0
BEGIN, INSIDE, END, SINGLE = range(4)


def count_tags(label_count: int) -> int:
    """Return the number of BIOES tags for `label_count` labels: O, and four for each label."""
    return 1 + 4 * label_count


def get_tag_id(label_id: int, role: int) -> int:
    """Return the tag of the label `label_id` in the `role` BEGIN, INSIDE, END or SINGLE."""
    return 1 + 4 * label_id + role


def get_tag_ids(label_count: int, *roles: int) -> list[int]:
    """Return the tags that have one of `roles`, for each of `label_count` labels."""
    return [get_tag_id(label_id, role) for label_id in range(label_count) for role in roles]


def encode_span(label_id: int, word_count: int) -> list[int]:
    """Return the tags of an entity of `word_count` words with the label `label_id`."""
    roles = [SINGLE] if word_count == 1 else [BEGIN, *[INSIDE] * (word_count - 2), END]
    return [get_tag_id(label_id, role) for role in roles]


def decode_spans(tags: list[int]) -> list[tuple[int, int, int]]:
    """Return the start word, end word and label id of each entity in the valid sequence `tags`."""
    spans = []
    start = 0
    for index, tag in enumerate(tags):
        if tag != OUTSIDE:
            label_id, role = divmod(tag - 1, 4)
            if role in (BEGIN, SINGLE):
                start = index
            if role in (END, SINGLE):
                spans.append((start, index + 1, label_id))
    return spans


def apply_constraints(scores: Scores, constraints: WordConstraints, masked_score: float) -> None:
    """Set the tags that `constraints` forbid to `masked_score`, in `scores` [words, tags].

    No entity may contain an excluded word, end at a prefix word, or have a boundary directly before
    a joined word.
    """
    for index in constraints.joined_words:
        for row, role in ((index, BEGIN), (index, SINGLE), (index - 1, END), (index - 1, SINGLE)):
            scores[row, get_tag_id(0, role) :: 4] = masked_score
    for index in constraints.prefix_words:
        for role in (END, SINGLE):
            scores[index, get_tag_id(0, role) :: 4] = masked_score
    if constraints.excluded_words:
        scores[constraints.excluded_words, OUTSIDE + 1 :] = masked_score


def build_transition_mask(label_count: int) -> NDArray[np.bool_]:
    """Return which transitions are valid among `label_count` labels, as [from tag, to tag].

    A sentence starts and ends as if an O tag stood on either side of it.
    """
    is_valid = np.zeros((count_tags(label_count),) * 2, np.bool_)
    closing_tags = [OUTSIDE, *get_tag_ids(label_count, END, SINGLE)]
    opening_tags = [OUTSIDE, *get_tag_ids(label_count, BEGIN, SINGLE)]
    is_valid[np.ix_(closing_tags, opening_tags)] = True
    for label_id in range(label_count):
        begin, inside, end = (get_tag_id(label_id, role) for role in (BEGIN, INSIDE, END))
        is_valid[np.ix_([begin, inside], [inside, end])] = True
    return is_valid
