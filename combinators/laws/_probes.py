"""Which merges `tune` makes, to learn what a large fold would keep. It is all a pure value.

A fold loses facts at a rate that depends on how many parts a merge takes and how large they have
grown. So the samples are merged into layers of ever larger parts, and each level of the large fold
is matched with a probe: a merge of as many parts, from the nearest layer.
"""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from agent_turn import UsageError

Term: TypeAlias = int | tuple["Term", ...]
"""The number of a sample, or the merge of some terms."""

FEWEST_PARTS = 4
"""In a layer. Fewer give too few different merges of two, and a repeat may teach nothing new."""
MOST_LIGHTER = 4


class Level(NamedTuple):
    """One level of the large fold."""

    merges: int
    parts: int
    """In each merge."""
    share: float
    """Of the items that go through a merge here. An odd one moves up without."""
    covered: float
    """The items under each merge."""


class Probe(NamedTuple):
    layer: int
    parts: int


@dataclass(frozen=True)
class Design:
    """The merges for one fan-in."""

    levels: list[tuple[Level, Probe]]
    probes: dict[Probe, list[Term]]
    lighter: list[Term]
    """Merges of the largest probe with about half of the input, to see if less comes out."""
    regroupings: list[tuple[Term, Term]]
    """The same samples in two groupings. The first is also merged a second time, for the noise."""

    @property
    def covered(self) -> dict[Probe, int]:
        """The samples under each merge of a probe."""
        return {probe: len(samples_in(terms[0])) for probe, terms in self.probes.items()}

    @property
    def largest(self) -> Probe:
        return _largest(self.probes)

    @property
    def terms(self) -> list[Term]:
        return [*itertools.chain(*self.probes.values(), self.lighter, *self.regroupings)]

    @property
    def reruns(self) -> list[Term]:
        return [first for first, _ in self.regroupings]

    @property
    def calls(self) -> int:
        return len(merges_in(self.terms)) + len(merges_in(self.reruns))


def designs(
    fan_ins: Sequence[int], items: int, samples: int, calls: int, copies: int, seed: int
) -> tuple[list[Design], int]:
    """A design for each fan-in, and how many samples they use. All run `copies` times in `calls`.

    They use the same samples, so that no fan-in looks better for having been tried on less. Up to
    three fifths of the calls build the layers.
    """
    levels = [_levels(items, fan_in) for fan_in in fan_ins]
    fewest, budget = fewest_samples(max(fan_ins), items), calls // copies

    def building(count: int) -> int:
        return sum(len(layer) for own in levels for layer in _layers(own, count)[0][1:])

    count = min(samples, max(fewest, budget * max(fan_ins)))
    while count > fewest and building(count) > 0.6 * budget:
        count = max(fewest, count * 19 // 20)
    spare = max(0, budget - building(count)) // len(fan_ins)
    found = [_design(own, count, spare, random.Random(seed)) for own in levels]
    if (needed := sum(design.calls for design in found)) > budget:
        raise UsageError(
            f"max_calls={calls} is too few for {len(fan_ins) * copies} rows. Raise it to "
            f"{2 * needed * copies}, or try fewer fan-ins or models."
        )
    return found, count


def fewest_samples(fan_in: int, items: int) -> int:
    return max(min(fan_in, items), FEWEST_PARTS)


def merges_in(terms: Iterable[Term]) -> dict[tuple[Term, ...], int]:
    """Each different merge, after those under it, with the longest chain that ends in it."""
    found: dict[tuple[Term, ...], int] = {}

    def height(term: Term) -> int:
        if isinstance(term, int):
            return 0
        if term not in found:
            found[term] = 1 + max(map(height, term))
        return found[term]

    for term in terms:
        height(term)
    return found


def samples_in(term: Term) -> list[int]:
    return [term] if isinstance(term, int) else [n for part in term for n in samples_in(part)]


def _levels(items: int, fan_in: int) -> list[Level]:
    """Those of a balanced tree, from the bottom."""
    levels, width = [], items
    while width > 1:
        above = -(-width // fan_in)
        merges = min(above, width - above)
        share = (width - (above - merges)) / width
        levels.append(Level(merges, max(2, round(width / above)), share, items / above))
        width = above
    return levels


def _layers(levels: Sequence[Level], count: int) -> tuple[list[list[Term]], list[Probe]]:
    """The samples, then merges of the layer before; and each level's probe.

    A layer is added only where it leaves enough parts for the merges of the levels above.
    """
    layers: list[list[Term]] = [list(range(count))]
    probes = [Probe(0, levels[0].parts)]
    for number, level in enumerate(levels[1:], 1):
        last, fewest = layers[-1], max(FEWEST_PARTS, *(one.parts for one in levels[number:]))
        if (size := min(probes[-1].parts, len(last) // fewest)) > 1:
            layers.append([tuple(last[n : n + size]) for n in range(0, len(last) - size + 1, size)])
        probes.append(Probe(len(layers) - 1, level.parts))
    return layers, probes


def _largest(probes: dict[Probe, list[Term]]) -> Probe:
    return max(probes, key=lambda probe: len(samples_in(probes[probe][0])))


def _design(levels: list[Level], count: int, spare: int, rng: random.Random) -> Design:
    layers, matched = _layers(levels, count)
    probes: dict[Probe, list[Term]] = {probe: [] for probe in matched}
    for number, layer in enumerate(layers[1:]):
        if isinstance(layer[0], tuple) and (probe := Probe(number, len(layer[0]))) in probes:
            probes[probe] += layer
    # A probe that stands for many levels gets as many draws, since its error counts that often.
    unseen = [probe for probe in matched if not probes[probe]]
    regroupings = list(_regroupings(levels[0].parts, count, spare // 2, rng))
    left = spare - Design([], {}, [], regroupings).calls
    lighter = min(MOST_LIGHTER, max(1, left // 4))
    turns = itertools.chain(dict.fromkeys(unseen), itertools.cycle(unseen))
    for probe in itertools.islice(turns, max(left - lighter, len(set(unseen)))):
        if (term := tuple(rng.sample(layers[probe.layer], probe.parts))) not in probes[probe]:
            probes[probe].append(term)
    halved = [half for term in probes[_largest(probes)][:lighter] if len(half := _halved(term)) > 1]
    return Design(list(zip(levels, matched, strict=True)), probes, [*halved], regroupings)


def _halved(term: Term) -> tuple[Term, ...]:
    """Each part in the second half gives way to one of its samples, or to none if it is one."""
    assert isinstance(term, tuple)
    kept, others = term[: len(term) // 2], term[len(term) // 2 :]
    return *kept, *(samples_in(part)[0] for part in others if isinstance(part, tuple))


def _regroupings(
    parts: int, count: int, calls: int, rng: random.Random
) -> Iterator[tuple[Term, Term]]:
    """As many as `calls` allow, and at least one. It takes three samples to regroup."""
    for _ in range(max(1, calls // (6 if parts == 2 else 4))):
        first, *rest = rng.sample(range(count), max(parts, 3))
        usual = ((first, rest[0]), rest[1]) if parts == 2 else (first, *rest)
        yield usual, (first, tuple(rest))
