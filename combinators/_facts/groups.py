"""What a finish knows exactly: which entries went into which."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any, NamedTuple


class Groups(NamedTuple):
    members: Mapping[Hashable, Set[Hashable]]
    """For the key of each finished entry, the keys of the gathered entries that it stands for."""
    entries: Callable[[Any], Iterable[tuple[Hashable, Any]]]
    """Gives each entry in a value of the fold, with its key."""
