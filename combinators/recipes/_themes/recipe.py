"""Themes with exact counts: tally the items' subjects, name themes, assign, and count in code."""

import asyncio
import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Unpack

from pydantic import BaseModel

from agent_turn import Plan, Run, TurnOptions, UsageError
from agent_turn.extend import Recipe, require_count
from combinators import pmap
from combinators.documents._lines import one_line
from combinators.extend import Asking, listed
from combinators.recipes._shared.batches import batches
from combinators.recipes._shared.items import as_data
from combinators.recipes._themes.labels import (
    OTHER,
    Label,
    Labels,
    assigner,
    describer,
    distinct,
    name_themes,
    stand_ins,
)
from combinators.recipes._themes.subjects import commonest, room

BATCH_ITEMS = 25
BATCH_CHARACTERS = 8000

Answers = list[dict[str, str]]
"""For each batch, what the model said of each text."""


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


def themes(
    items: Iterable[object], max: int = 30, *, by: str | None = None, **options: Unpack[TurnOptions]
) -> Run[Themes]:
    """Sort `items` into at most `max` themes and "other". Code counts, whatever the model says.

    Args:
        items: Strings, the rows of a frame, or anything that can be written as JSON.
        max: The most themes, not counting "other".
        by: What the themes are to be about, as in "the cause of the complaint".
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.
    """
    require_count("max", max, 1)
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise UsageError(f"by must say what the themes are to be about, not {by!r}.")
    texts = [_text(index, item) for index, item in enumerate(listed(items))]
    recipe = Recipe("themes", options)
    if any(texts):
        recipe.require_model()
    job = _Job(texts, max, by, recipe)
    return recipe.as_run(job.run, job.plan)


@dataclass(frozen=True)
class _Job:
    texts: list[str]
    most: int
    by: str | None
    recipe: Recipe

    @cached_property
    def repeats(self) -> Counter[str]:
        """Each text that the model reads, and how often it stands in the input. None is blank."""
        return Counter(piece for text in self.texts if text for piece in _pieces(text))

    @cached_property
    def shown(self) -> list[Sequence[str]]:
        return batches(list(self.repeats), str, most=BATCH_ITEMS, characters=BATCH_CHARACTERS)

    async def run(self) -> Themes:
        if not await asyncio.to_thread(lambda: self.shown):
            return self._count([], {})
        step = self.recipe.step
        subjects = _joined(await step("describe", self._describe))
        tally = commonest(subjects, self.repeats, self.most)
        labels = distinct(await step("name", lambda: self._name(tally)))
        chosen = await step("assign", lambda: self._assign(labels, subjects)) if labels else []
        return self._count(labels, _joined(chosen))

    def plan(self) -> Plan:
        if not self.shown:
            return Plan()
        plans = list(map(self._describer.plan, self.shown))
        if all(plan.known for plan in plans):
            subjects = _joined([plan.known[0] for plan in plans])
        else:
            guesses = cycle(label.name for label in stand_ins(room(self.most)))
            subjects = dict(zip(self.repeats, guesses, strict=False))
        tally = commonest(subjects, self.repeats, self.most)
        naming = self._name(tally).plan()
        most = min(self.most, len(tally))
        labels = distinct(naming.known[0]) if naming.known else stand_ins(most)
        assigning = self._assign(labels, subjects).plan() if labels else Plan()
        return replace(sum(plans, Plan()) + naming + assigning, depth=2 + assigning.depth)

    @cached_property
    def _describer(self) -> Asking:
        return describer(self.by, self.recipe.options)

    def _describe(self) -> Run[Answers]:
        return pmap(self.shown, self._describer, name="describe items")

    def _name(self, subjects: dict[str, int]) -> Run[Labels]:
        return name_themes(subjects, self.most, self.by, self.recipe.options)

    def _assign(self, labels: list[Label], subjects: dict[str, str]) -> Run[Answers]:
        leaf = assigner(labels, subjects, self.by, self.recipe.options)
        return pmap(self.shown, leaf, name="assign themes")

    def _count(self, labels: list[Label], names: dict[str, str]) -> Themes:
        members: dict[str, list[int]] = {label.name: [] for label in (*labels, OTHER)}
        for index, text in enumerate(self.texts):
            members[_theme_of(text, names)].append(index)
        ranked = sorted(labels, key=lambda label: -len(members[label.name]))
        return Themes(
            total=len(self.texts),
            themes=[
                Theme(name=label.name, description=label.description, count=len(ids), ids=ids)
                for label in (*ranked, OTHER)
                if (ids := members[label.name])
            ],
        )


def _joined(answers: Answers) -> dict[str, str]:
    return {text: said for batch in answers for text, said in batch.items()}


def _text(index: int, item: object) -> str:
    data = as_data(index, item)
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return "" if item is None else one_line(text)


def _pieces(text: str) -> list[str]:
    """An item too long for one request is read in several."""
    if len(text) <= BATCH_CHARACTERS:
        return [text]
    return textwrap.wrap(text, BATCH_CHARACTERS, break_on_hyphens=False)


def _theme_of(text: str, names: dict[str, str]) -> str:
    """The theme that covers most of the text. It is "other" only if every piece is."""
    covered = Counter[str]()
    for piece in _pieces(text):
        if (name := names.get(piece, OTHER.name)) != OTHER.name:
            covered[name] += len(piece)
    return max(covered, key=covered.__getitem__, default=OTHER.name)
