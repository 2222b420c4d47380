"""What `themes` returns, and what a later run takes from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b

from pydantic import BaseModel, Field

from agent_turn import InputError
from agent_turn._display import Displayed, html
from agent_turn._display.format import counted
from combinators.recipes._themes.labels import OTHER, Label

_MOST_IDS = 5


class Theme(BaseModel):
    """`ids` are the positions of its items in the input, ascending, and `count` is their number."""

    name: str
    """What the items are about, in a few words."""
    description: str
    """What belongs in the theme."""
    count: int
    """How many items it has. Code counts them."""
    ids: list[int]
    """The positions of those items in the input, counted from 0."""


class Themes(BaseModel, Displayed):
    """Each of `total` items is in exactly one theme. The largest is first, and "other" last."""

    total: int
    """The number of items, which is the sum of the themes' counts."""
    themes: list[Theme]
    """The themes that have any items."""
    shortened: list[int] = []
    """Always empty: the model reads all of every item."""
    unused: list[Theme] = []
    """Themes of the `start` that have no item now. A later run still offers them."""
    by: str | None = None
    """What the themes were to be about. A later run keeps to it."""
    digests: list[str] = Field(default=[], repr=False)
    """A hash of each item, by which a run that starts from this result knows it again."""

    def _blocks(self) -> Iterator[str]:
        def cells(theme: Theme) -> list[str]:
            share = theme.count / (self.total or 1)
            ids = [*map(str, theme.ids[:_MOST_IDS]), *(["…"] if len(theme.ids) > _MOST_IDS else [])]
            figures = [f"{theme.count:,}", html.joined(f"{share:.1%} ", html.bar(share))]
            return [theme.name, *figures, theme.description, html.dim(", ".join(ids))]

        about = f", by {self.by}" if self.by else ""
        yield html.heading("Themes", counted(self.total, "item") + about)
        header = ["theme", "count", "share", "description", "ids"]
        yield html.table(header, self.themes, cells, figures=[1, 2])
        if self.unused:
            yield html.note(f"No item now has: {', '.join(theme.name for theme in self.unused)}")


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
