"""The best few as a knockout: the best `k` of each window go on to the next round."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from combinators.recipes._sort.rounds import Method, Round, Window, shuffled, split

ROUND_CALLS = 12
"""Late rounds have few windows and the closest calls, so they repeat them up to this many."""


def knockout(count: int, k: int, size: int, rng: Random) -> Method:
    """The best `k` of `count` items, in order. Needs `k < count` and `2 * k <= size`."""
    field = list(range(count))
    budget = min(ROUND_CALLS, count // size // 2)
    while len(field) > k:
        rng.shuffle(field)
        heats, byes, votes = _draw(field, k, size, budget)
        later = _calls(len(heats) * k + len(byes), k, size, budget)
        verdicts = yield Round([shuffled(heat, rng) for heat in heats for _ in range(votes)], later)
        field = byes
        for start in range(0, len(verdicts), votes):
            field += _by_mean_place(verdicts[start : start + votes])[:k]
    return field


def _draw(field: Sequence[int], k: int, size: int, budget: int) -> tuple[list[Window], Window, int]:
    """The windows to judge, the items that go on unjudged, and the verdicts for each window."""
    windows = split(field, size)
    heats = [window for window in windows if len(window) > k]
    byes = [item for window in windows if len(window) <= k for item in window]
    return heats, byes, max(1, budget // len(heats))


def _calls(count: int, k: int, size: int, budget: int) -> int:
    if count <= k:
        return 0
    heats, byes, votes = _draw(range(count), k, size, budget)
    return len(heats) * votes + _calls(len(heats) * k + len(byes), k, size, budget)


def _by_mean_place(verdicts: Sequence[Window]) -> Window:
    places: Counter[int] = Counter()
    for verdict in verdicts:
        places.update({item: place for place, item in enumerate(verdict)})
    return sorted(verdicts[0], key=places.__getitem__)
