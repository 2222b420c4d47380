"""From the groups that a model lists to groups that hold every entry exactly once."""

from collections.abc import Mapping, Sequence, Set

from combinators._facts.words import words
from combinators._fields.views import written


def partition(
    entries: Mapping[int, object], listed: Sequence[Set[int]], most: int | None
) -> list[list[int]]:
    """The numbers of `entries` in at most `most` groups, all in the entries' order.

    An entry is in the first group that lists it. One that no group lists stands alone while there
    is room, and after that joins the group whose words are most like its own.
    """
    left = set(entries)
    groups: list[list[int]] = []
    for members in listed:
        if taken := members & left:
            groups.append(list(taken))
            left -= taken
    loose = sorted(left)
    room = len(loose) if most is None else most - len(groups)
    groups += [[number] for number in loose[:room]]
    if loose[room:]:
        stems = {number: _stems(written(view)) for number, view in entries.items()}
        held = [set[str]().union(*(stems[number] for number in group)) for group in groups]
        for number in loose[room:]:
            likeness = [len(stems[number] & one) / len(stems[number] | one or {""}) for one in held]
            groups[likeness.index(max(likeness))].append(number)
    return sorted(map(sorted, groups))


def _stems(view: object) -> Set[str]:
    if isinstance(view, Mapping):
        view = list(view.values())
    if isinstance(view, list):
        return set[str]().union(*map(_stems, view))
    return words(view).content if isinstance(view, str) else set()
