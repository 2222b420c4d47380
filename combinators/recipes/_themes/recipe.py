"""Themes with exact counts: tally the items' subjects, name themes, assign, and count in code."""

import asyncio
import json
import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle, starmap, takewhile
from typing import Any, Unpack

from agent_turn import InputError, Model, Plan, Run, TurnOptions, UsageError
from agent_turn._media import attachments
from agent_turn.extend import Recipe, require_count
from combinators._pmap import pmap_for
from combinators.documents._lines import one_line
from combinators.extend import listed
from combinators.recipes._shared.items import as_data
from combinators.recipes._themes.labels import (
    OTHER,
    Label,
    Labels,
    Subject,
    assigner,
    describer,
    distinct,
    name_themes,
    stand_ins,
    with_subject,
)
from combinators.recipes._themes.result import Earlier, Theme, Themes, digest
from combinators.recipes._themes.subjects import commonest, room

PIECE_CHARACTERS = 8000
MANY = 5
"""So many items must fit a new theme, in a run that starts from an earlier result."""

_NEW_THEMES = "If many new items fit no theme, they are read once more, for new themes."

Subjects = Mapping[str, str]
"""What the model said that each text is about."""


def themes(
    items: Iterable[object],
    max: int = 30,
    *,
    by: str | None = None,
    start: Themes | None = None,
    merge_model: Model | str | None = None,
    **options: Unpack[TurnOptions],
) -> Run[Themes]:
    """Sort `items` into at most `max` themes and "other". Code counts, whatever the model says.

    The model gives each item a subject of a few words, in batches of 25. It names the themes from
    the commonest subjects (ten for each theme allowed, and at least 200), so a rarer subject gets
    no theme of its own. It then reads the items again and assigns them. An item that it misses is
    asked about again. A request that fails for good fails the run: its items never become "other".

    `plan()` counts two requests for each batch and one for the names. Without `start`, one new
    item can change the names, and then every item is assigned again in spite of the cache.

    Args:
        items: Strings, the rows of a frame, or anything that can be written as JSON. A blank,
            None or NaN goes to "other" with no request. Items that differ only in white space are
            read once, and each is counted. An item of over 8,000 characters is read in pieces and
            gets the theme that covers most of it, or "other" if no piece fits a theme.
        max: The most themes that this run names, not counting "other" or those of `start`.
            Themes are as specific as this allows, so lower it for broader ones.
        by: What the themes are to be about, as in "the cause of the complaint". With `start`,
            that run's `by` carries over, and a different one is refused.
        start: An earlier result. Its names stay, and an item that it had keeps its theme and is
            not read, even with no cache. Other items are offered the earlier themes, which you
            may reword first. A new theme is kept only if it gets five items that fit none of them.
        merge_model: A stronger model that names the themes. `model` then only reads the items.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.
    """
    require_count("max", max, 1)
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise UsageError(f"by must say what the themes are to be about, not {by!r}.")
    texts = [_text(index, item) for index, item in enumerate(listed(items))]
    recipe = Recipe("themes", options, merge_model)
    if any(texts):
        recipe.require_model()
    earlier = Earlier.of(start)
    if earlier.names and by not in (None, earlier.by):
        raise UsageError(
            f"start was made with by={earlier.by!r}, and its items would keep those themes. "
            f"For themes about {by!r}, leave out start."
        )
    job = _Job(texts, max, by or earlier.by, earlier, recipe)
    return recipe.as_run(job.run, job.plan)


@dataclass(frozen=True)
class _Job:
    texts: list[str]
    most: int
    by: str | None
    earlier: Earlier
    recipe: Recipe

    @cached_property
    def digests(self) -> list[str]:
        return list(map(digest, self.texts))

    @cached_property
    def first_items(self) -> dict[str, int]:
        """The first item that holds each piece."""
        backwards = reversed(list(enumerate(self.texts)))
        return {piece: index for index, text in backwards for piece in _pieces(text)}

    @cached_property
    def repeats(self) -> Counter[str]:
        """Each text that the model reads, and how often it stands in the input. None is blank."""
        keyed = zip(self.texts, self.digests, strict=True)
        new = (text for text, key in keyed if text and key not in self.earlier.names)
        return Counter(piece for text in new for piece in _pieces(text))

    async def run(self) -> Themes:
        if not await asyncio.to_thread(lambda: self.repeats):
            return self._count([], {})
        described = await self.recipe.step("describe", self._describe)
        subjects = dict(zip(self.repeats, (one.category for one in described), strict=True))
        placed = await self._place("assign to earlier", self.earlier.labels, subjects)
        left = {text: subject for text, subject in subjects.items() if text not in placed}
        least = MANY if self.earlier.labels else 1
        if not (most := min(self.most, sum(self.repeats[text] for text in left) // least)):
            return self._count([], placed)
        found = await self.recipe.step("name", lambda: self._name(left, most))
        labels = distinct(found, self.earlier.labels)
        chosen = await self._place("assign", labels, left)
        sizes = Counter[str]()
        for text, name in chosen.items():
            sizes[name] += self.repeats[text]
        kept = {text: name for text, name in chosen.items() if sizes[name] >= least}
        return self._count(labels, placed | kept)

    async def _place(self, key: str, labels: list[Label], subjects: Subjects) -> dict[str, str]:
        """The theme of each text that fits one."""
        if not labels:
            return {}
        answers = await self.recipe.step(key, lambda: self._assign(labels, subjects))
        names = zip(subjects, (one.theme for one in answers), strict=True)
        return {text: name for text, name in names if name != OTHER.name}

    def plan(self) -> Plan:
        if not self.repeats:
            return Plan()
        describing, subjects = self._describe().plan(), self._planned_subjects()
        if self.earlier.labels:
            assigning = self._assign(self.earlier.labels, subjects).plan()
            return describing.then(assigning + Plan(unknown=(_NEW_THEMES,)))
        naming = self._name(subjects, self.most).plan()
        guessed = stand_ins(min(self.most, len(set(subjects.values()))))
        labels = distinct(naming.known[0], []) if naming.known else guessed
        assigning = self._assign(labels, subjects).plan() if labels else Plan()
        return describing.then(naming).then(assigning)

    def _planned_subjects(self) -> Subjects:
        """Those in the cache, up to the first that is not, and then stand-ins."""
        plans = map(describer(self.by, self.recipe.options).plan, self.repeats)
        known = (plan.known[0].category for plan in takewhile(lambda plan: plan.known, plans))
        guesses = cycle(label.name for label in stand_ins(room(self.most)))
        return dict(zip(self.repeats, chain(known, guesses), strict=False))

    def _describe(self) -> Run[list[Subject]]:
        leaf = describer(self.by, self.recipe.options)
        return pmap_for(self._numbers(self.repeats), self.repeats, leaf, name="describe items")

    def _name(self, subjects: Subjects, most: int) -> Run[Labels]:
        tally = commonest(subjects, self.repeats, self.most)
        return name_themes(tally, most, self.by, self.recipe.merge_options)

    def _assign(self, labels: Sequence[Label], subjects: Subjects) -> Run[list[Any]]:
        leaf = assigner(labels, self.by, self.recipe.options)
        shown = starmap(with_subject, subjects.items())
        return pmap_for(self._numbers(subjects), shown, leaf, name="assign themes")

    def _numbers(self, pieces: Iterable[str]) -> list[int]:
        return [self.first_items[piece] for piece in pieces]

    def _count(self, new: list[Label], names: dict[str, str]) -> Themes:
        labels = [*self.earlier.labels, *new]
        members: dict[str, list[int]] = {label.name: [] for label in (*labels, OTHER)}
        for index, (text, key) in enumerate(zip(self.texts, self.digests, strict=True)):
            known = key in self.earlier.names
            members[self.earlier.names[key] if known else _theme_of(text, names)].append(index)

        def theme(label: Label) -> Theme:
            ids = members[label.name]
            return Theme(name=label.name, description=label.description, count=len(ids), ids=ids)

        ranked = sorted(labels, key=lambda label: -len(members[label.name]))
        return Themes(
            total=len(self.texts),
            themes=[theme(label) for label in (*ranked, OTHER) if members[label.name]],
            unused=[theme(label) for label in self.earlier.labels if not members[label.name]],
            by=self.by,
            digests=self.digests,
        )


def _text(index: int, item: object) -> str:
    data = as_data(index, item)
    if any(attachments(data)):
        raise InputError(
            f"Item {index} holds an image or a PDF, and themes reads only text. Have a turn "
            "describe each one first."
        )
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    is_blank = item is None or (isinstance(item, float) and math.isnan(item))
    return "" if is_blank else one_line(text)


def _pieces(text: str) -> list[str]:
    """An item too long for one request is read in several."""
    if len(text) <= PIECE_CHARACTERS:
        return [text]
    return textwrap.wrap(text, PIECE_CHARACTERS, break_on_hyphens=False)


def _theme_of(text: str, names: dict[str, str]) -> str:
    """The theme that covers most of the text. It is "other" only if every piece is."""
    covered = Counter[str]()
    for piece in _pieces(text):
        if (name := names.get(piece, OTHER.name)) != OTHER.name:
            covered[name] += len(piece)
    return max(covered, key=covered.__getitem__, default=OTHER.name)
