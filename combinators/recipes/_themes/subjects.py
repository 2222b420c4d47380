"""From a subject for each item to the short tally from which the themes are named."""

import heapq
from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b

from combinators.documents._lines import one_line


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
