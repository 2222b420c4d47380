"""From the groups that a model lists to groups that hold every entry exactly once."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from combinators._facts.matching import THRESHOLD
from combinators._facts.words import words
from combinators._fields.views import written


@dataclass(frozen=True)
class Entries:
    """The entries of one merge, by number, as the model saw them."""

    views: Mapping[int, object]

    @cached_property
    def _stems(self) -> dict[int, Set[str]]:
        return {number: _stems_of(written(view)) for number, view in self.views.items()}

    def partition(self, listed: Sequence[Set[int]], most: int | None) -> list[list[int]]:
        """Their numbers in at most `most` groups, all in the entries' order.

        An entry is in the first group that lists it. One that no group lists stands alone while
        there is room, and after that joins the group whose words are most like its own.
        """
        left = set(self.views)
        groups: list[list[int]] = []
        for members in listed:
            if taken := members & left:
                groups.append(list(taken))
                left -= taken
        loose = sorted(left)
        room = len(loose) if most is None else most - len(groups)
        groups += [[number] for number in loose[:room]]
        if loose[room:]:
            held = list(map(self._words_of, groups))
            for number in loose[room:]:
                own = self._stems[number]
                likeness = [len(own & one) / max(1, len(own | one)) for one in held]
                groups[likeness.index(max(likeness))].append(number)
        return sorted(map(sorted, groups))

    def is_of_others(self, wording: object, members: Set[int]) -> bool:
        """Whether the wording has much of another entry, in words that no member has.

        A small model can lose count, and would then put one entry's claim on another's citations.
        """
        foreign = _stems_of(wording) - self._words_of(list(members))
        others = (own for number, own in self._stems.items() if number not in members)
        return any(len(own & foreign) > max(1, THRESHOLD * len(own)) for own in others)

    def _words_of(self, group: Sequence[int]) -> Set[str]:
        return set[str]().union(*(self._stems[number] for number in group))


def _stems_of(data: object) -> Set[str]:
    if isinstance(data, Mapping):
        data = list(data.values())
    if isinstance(data, list):
        return set[str]().union(*map(_stems_of, data))
    return words(data).content if isinstance(data, str) else set()
