"""What `themes` returns, and what a later run takes from it."""

from dataclasses import dataclass, field
from hashlib import blake2b

from pydantic import BaseModel, Field

from agent_turn import InputError
from combinators.recipes._themes.labels import OTHER, Label


class Theme(BaseModel):
    """`ids` are the positions of its items in the input, ascending, and `count` is their number."""

    name: str
    description: str
    count: int
    ids: list[int]


class Themes(BaseModel):
    """Each of `total` items is in exactly one theme. The largest is first, and "other" last."""

    total: int
    themes: list[Theme]
    shortened: list[int] = []
    """Always empty: the model reads all of every item."""
    unused: list[Theme] = []
    """Themes of the `start` that have no item now. A later run still offers them."""
    by: str | None = None
    """What the themes were to be about. A later run keeps to it."""
    digests: list[str] = Field(default=[], repr=False)
    """A hash of each item, by which a run that starts from this result knows it again."""


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Earlier:
    labels: list[Label] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    """The theme of each item that was read, by its digest."""
    by: str | None = None

    @classmethod
    def of(cls, start: Themes | None) -> "Earlier":
        if start is None:
            return cls()
        if not isinstance(start, Themes):
            raise InputError(
                f"start must be the Themes of an earlier run, not {type(start).__name__}. "
                "Themes.model_validate_json reads a saved one."
            )
        labels: dict[str, Label] = {}
        for one in (*start.themes, *start.unused):  # The user may have worded them, at any length.
            labels.setdefault(
                one.name, Label.model_construct(name=one.name, description=one.description)
            )
        labels.pop(OTHER.name, None)
        digests = dict(enumerate(start.digests))
        names = {digests[id]: one.name for one in start.themes for id in one.ids if id in digests}
        return cls(list(labels.values()), names, start.by)
