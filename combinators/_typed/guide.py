"""What a merge tells the model after the user's instructions. It speaks only of what is there."""

from collections.abc import Iterator

from combinators._typed.group import Grouped
from combinators._typed.keyed import Keyed
from combinators._typed.mergers import Merger
from combinators._typed.record import Record

MERGED = " Code has already computed what stands under `merged`: agree with it."
SUBJECT = " Together the parts answer `subject`."
FOLLOW_UP = (
    "The grouping is done. Each group under `groups` has a label, and `parts` that are to become "
    "one entry. Under each label, write that entry. It must stand for all of the group's parts, "
    "even where they are about different things, and be about as short as one of them."
)
FOLLOW_UP_QUESTION = "What is the gist of each group? Do not copy its parts: be as short as one."


def question(record: Record) -> str | None:
    """What follows the parts. Without it, a small model makes a few huge groups, and copies."""
    limits = [field.most for _, field in _asked(record, "") if isinstance(field, Grouped)]
    if not limits:
        return None
    room = f", if {limits[0]} groups leave room" if len(limits) == 1 and limits[0] else ""
    return (
        "Which entries say nearly the same? Only those share a group. Any other entry has a group "
        f"of its own{room}. Word each group as short as one entry."
    )


def of_merge(record: Record) -> str:
    """Order matters only to a free field, since code decides the order of groups."""
    asked = list(_asked(record, ""))
    groups = [_of_group(name, field) for name, field in asked if isinstance(field, Grouped)]
    order = ", which are in order," if len(groups) < len(asked) else ""
    cover = "" if groups else " that covers them all"
    return " ".join([f"Merge the `parts`{order} into one value{cover}.", *dict.fromkeys(groups)])


def _of_group(name: str, grouped: Grouped) -> str:
    limit = f", and make no more groups than {grouped.most}" if grouped.most else ""
    return f"In `{name}`, group the entries that are about the same thing{limit}."


def _asked(merger: Merger, name: str) -> Iterator[tuple[str, Merger]]:
    """The free fields and the Groups, at any depth."""
    if isinstance(merger, Record):
        for inner, field in merger.fields.items():
            yield from _asked(field, inner)
    elif isinstance(merger, Keyed):
        yield from _asked(merger.entry, name)
    elif merger.asks:
        yield name, merger
