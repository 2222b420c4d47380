"""From a subject for each item to the rough groups from which the themes are named.

Shown a plain list, a small model spends its names on wordings of the first few subjects, and
leaves the rest with no theme. Groups by shared words are a draft that covers them all.
"""

import heapq
import math
from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b

from combinators._facts.words import words
from combinators.documents._lines import one_line

Likeness = dict[str, dict[str, float]]
"""For each subject, how like it each other one is, from 0 to 1. Unlike ones are left out."""


def room(most: int) -> int:
    """How many subjects are shown for `most` themes. A theme comes in many wordings."""
    return max(200, 10 * most)


def commonest(subjects: Mapping[str, str], repeats: Mapping[str, int], most: int) -> dict[str, int]:
    """The commonest subjects and their numbers of items, given each text's subject and repeats."""
    spellings: dict[str, str] = {}
    tally = Counter[str]()
    for text, said in subjects.items():
        subject = one_line(said)
        tally[spellings.setdefault(subject.casefold(), subject)] += repeats[text]

    def rank(subject: str) -> tuple[int, bytes]:
        # Ties go by a hash, so that the start of a sorted file does not take all the room.
        return -tally[subject], blake2b(subject.encode(), digest_size=8).digest()

    return {subject: tally[subject] for subject in heapq.nsmallest(room(most), tally, key=rank)}


def rough_groups(tally: Mapping[str, int], most: int) -> list[list[str]]:
    """At most `most` groups, the largest first, and then one of any subjects that are like none.

    Each group begins with its most typical subject.
    """
    likeness = _likeness(list(tally))
    groups: dict[str, list[str]] = {head: [] for head in _heads(tally, likeness, most)}
    rest: list[str] = []
    for subject in tally:
        near = {head: like for head, like in likeness[subject].items() if head in groups}
        (groups[max(near, key=near.__getitem__)] if near else rest).append(subject)

    def typical_first(group: list[str]) -> list[str]:
        weight = {one: sum(tally[o] * likeness[one].get(o, 0) for o in group) for one in group}
        return sorted(group, key=lambda one: -weight[one])

    ranked = sorted(groups.values(), key=lambda group: -sum(tally[one] for one in group))
    return [group for group in (*map(typical_first, ranked), rest) if group]


def _likeness(subjects: list[str]) -> Likeness:
    """The cosine of two subjects' sets of words."""
    stems = {subject: words(subject).content for subject in subjects}
    return {
        one: {
            other: shared / math.sqrt(len(own) * len(theirs))
            for other, theirs in stems.items()
            if (shared := len(own & theirs))
        }
        for one, own in stems.items()
    }


def _heads(tally: Mapping[str, int], likeness: Likeness, most: int) -> list[str]:
    """One after another, the subject that brings most items nearer to one that is chosen."""
    nearest = dict.fromkeys(tally, 0.0)

    def gain(head: str) -> float:
        return sum(tally[one] * max(0, like - nearest[one]) for one, like in likeness[head].items())

    heads: list[str] = []
    while len(heads) < most and gain(best := max(tally, key=gain)):
        heads.append(best)
        nearest |= {one: max(like, nearest[one]) for one, like in likeness[best].items()}
    return heads
