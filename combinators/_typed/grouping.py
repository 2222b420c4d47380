"""Deciding the groups of a `Group`: code proposes, the model decides, and code keeps count.

There are three jobs. `distinct` joins the entries that stand for the same thing, `themes` sorts
entries into a few themes, and `chosen` picks those that matter most. None needs all the entries to
fit one request. They work on piles, which hold only the entries' positions, so that no answer can
lose an entry or put it in two places.
"""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field
from typing_extensions import TypeAliasType

from agent_turn import ContextOverflow
from agent_turn.extend import resolve_embedder, resolve_model
from combinators._fields import rules
from combinators._fields.dumps import plain_values
from combinators._items.cuts import runs
from combinators._typed.questions import Question, form
from combinators._typed.rounds import Brief, Embed, Rounds, computed, is_too_large

MOST_ENTRIES = 300
MOST_CHARACTERS = 60_000
"""What one request may show, however large the model's context."""
MOST_PLACED = 100
"""So many entries are given their themes in one request."""
MOST_ROUNDS = 6
FRUITFUL = 0.02
"""The search for duplicates goes on while a round joins this share of what it shows."""
FAVOUR = 4
"""An entry that the model picks counts as if it had so many times its support."""
EXAMPLES = 6
"""The most that are shown of one cluster."""
OTHER = "other"

SAME = (
    "Find the entries of `{}` that stand for the same thing, and list each such group. Entries "
    "that only share a subject, or that disagree, are not the same."
)
THEMES = (
    "Sort the entries of `{}` into at most {} themes, each as specific as that number allows. "
    "Every entry goes in one."
)
CATEGORIES = (
    "Each entry shows a few items that look alike. Make at most {} themes of them, no two that "
    "mean the same, and each as specific as that number allows. Every entry goes in one."
)
LEFT_OUT = " An earlier answer passed over those in `left_out`. Place only those now."
PLACE = "Give each of the `entries` the one of the `themes` that fits it best{}."
CHOOSE = (
    "Choose the {} entries of `{}` that matter most. `items` says how many items support an entry, "
    "if more than one does. Weigh that with what it says, and choose no two that say the same."
)


@dataclass(frozen=True)
class Pile:
    """Entries that are known to belong together."""

    members: tuple[int, ...]
    """Their positions, in order."""
    view: dict[str, Any]
    """What the model sees of the pile."""
    wording: Any
    """One of the entries, or the free fields that the model wrote in their place."""
    support: int
    is_minor: bool = False
    met: frozenset[tuple[int, int]] = frozenset()
    """The requests that have compared it with others, by round and number."""
    chances: int = 2
    """How many more requests may ask about it, if the model keeps leaving it out."""

    @functools.cached_property
    def shown(self) -> Any:
        """The view without its empty fields, and without the name of a lone one."""
        said = {name: value for name, value in self.view.items() if value not in (None, "", [])}
        return next(iter(said.values())) if len(said) == 1 else said

    @functools.cached_property
    def size(self) -> int:
        return len(json.dumps(self.shown, ensure_ascii=False)) + 10

    @property
    def text(self) -> str:
        return " ".join(_texts(self.shown))

    def taking(self, piles: Iterable["Pile"]) -> "Pile":
        """This pile's wording over the members of `piles`."""
        piles = list(piles)
        return replace(
            self,
            members=tuple(sorted(chain.from_iterable(pile.members for pile in piles))),
            support=sum(pile.support for pile in piles),
            is_minor=all(pile.is_minor for pile in piles),
            met=frozenset().union(*(pile.met for pile in piles)),
        )


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for member in data.values() if isinstance(data, dict) else data:
            yield from _texts(member)
    else:
        yield from map(str, plain_values(data))


def in_order(piles: Iterable[Pile]) -> list[Pile]:
    return sorted((pile for pile in piles if pile.members), key=lambda pile: pile.members[0])


def label(index: int) -> str:
    """Each request counts from 1, so that an edit elsewhere leaves it in the cache."""
    return f"e{index + 1}"


def _labelled(shown: Iterable[Any]) -> dict[str, Any]:
    return {label(index): one for index, one in enumerate(shown)}


@dataclass(frozen=True, eq=False)
class Task:
    """What is asked for one field."""

    name: str
    rule: rules.Group
    wording: Question | None
    """The free fields of an entry, if it has any."""

    @property
    def wants_themes(self) -> bool:
        return isinstance(self.rule, rules.Categories) or bool(self.rule.max and not self.rule.rest)


Reword = Callable[[Sequence[Pile], Any], Pile]
"""The pile that these become under a wording of the model's. Its ValueError is a re-ask."""


class Sorted(NamedTuple):
    groups: list[tuple[Pile, list[int]]]
    """Each group's wording, and the indices of its piles."""
    listed: set[int]
    """The indices that the answer mentions."""
    trivia: set[int]


@dataclass(frozen=True)
class Sorting:
    """One request that asks which of `piles` belong together."""

    task: Task
    piles: Sequence[Pile]
    reword: Reword
    most: int | None = None
    """The most themes, or None to join only what is the same."""

    @property
    def guide(self) -> str:
        if isinstance(self.task.rule, rules.Categories):
            return CATEGORIES.format(self.most)
        return (THEMES if self.most else SAME).format(self.task.name, self.most)

    @property
    def question(self) -> Any:
        return _sorting_form(self.task, len(self.piles), self.most)

    def read(self, answer: Any) -> Sorted:
        """An entry that is listed twice stays in the first of its groups."""
        groups, taken = [], set[int]()
        for group in answer.groups:
            listed = {number - 1 for number in group.entry_numbers}
            if own := sorted(listed - taken):
                best = getattr(group, "best", 0)
                groups.append((self._worded(own, best, is_whole=len(own) == len(listed)), own))
            taken |= listed
        alone, trivia = ({n - 1 for n in getattr(answer, key, ())} for key in ("alone", "trivia"))
        return Sorted(groups, taken | alone | trivia, trivia)

    def _worded(self, own: list[int], best: Any, is_whole: bool) -> Pile:
        """No group takes a wording that may speak for an entry outside it."""
        piles = [self.piles[index] for index in own]
        always_new = isinstance(self.task.rule, rules.Categories)
        if not isinstance(best, int) and (always_new or (is_whole and len(own) > 1)):
            return self.reword(piles, best)
        if isinstance(best, int) and best - 1 in own:
            return self.piles[best - 1]
        return max(piles, key=lambda pile: pile.support)

    def joined(self, answer: Any, asked: set[int] | None = None) -> list[Pile]:
        """The piles after this answer. It may move only those whose indices are in `asked`."""
        groups, listed, trivia = self.read(answer)
        piles = list(self.piles)
        asked = set(range(len(piles))) if asked is None else asked
        for index in asked:
            chances = int(index not in listed and piles[index].chances != 1)
            is_minor = index in trivia if index in listed else piles[index].is_minor
            piles[index] = replace(piles[index], chances=chances, is_minor=is_minor)
        groups = [(head, own) for head, own in groups if asked.intersection(own)]
        grouped = {index for _, own in groups for index in own}
        made = [replace(head, chances=0).taking(piles[n] for n in own) for head, own in groups]
        return in_order([*made, *(pile for n, pile in enumerate(piles) if n not in grouped)])


def _numbers(count: int, about: str, least: int = 0, most: int | None = None) -> Question:
    number = Annotated[int, Field(ge=1, le=count)]
    bounds = Field(min_length=least or None, max_length=most or count, description=about)
    return Question(Annotated[list[number], bounds])


@functools.lru_cache(maxsize=1024)
def _sorting_form(task: Task, count: int, most: int | None) -> Any:
    """A group lists its entries. Asked for each entry's group, a small model goes by position."""
    fields = [("entry_numbers", _numbers(count, "Such as 3 for e3.", least=1 if most else 2))]
    if task.wording:
        best: Any = Annotated[int, Field(ge=1, le=count)]
        about = "The number of the entry that best stands for the whole group."
        if isinstance(task.rule, rules.Categories):
            best, about = task.wording.annotation, "The theme."
        elif not task.rule.verbatim:
            best = best | task.wording.annotation
            about += " Only if none will do, write one that does, as short as they are."
        fields.append(("best", Question(Annotated[best, Field(description=about)])))
    group: Any = form("Group", tuple(fields))
    bounds = Field(min_length=1 if most else None, max_length=min(most or count // 2, count))
    fields = [("groups", Question(Annotated[list[group.annotation], bounds]))]
    if not most:
        fields.append(("alone", _numbers(count, "Every entry that is in no group.")))
        if task.rule.rest:
            about = "Any entries, in a group or alone, that are only trivia."
            fields.append(("trivia", _numbers(count, about)))
    return form("Grouping", tuple(fields))


@functools.lru_cache(maxsize=256)
def _placing_form(names: tuple[str, ...], count: int) -> Any:
    """A required field for each entry, so that none can be left out."""
    named: Any = TypeAliasType  # The schema then lists the names only once.
    theme = Question(named("Theme", Literal[*names]))
    return form("Placing", tuple((label(index), theme) for index in range(count)))


@functools.lru_cache(maxsize=256)
def _choosing_form(count: int, most: int) -> Any:
    about = "Their numbers, such as 3 for e3, beginning with the one that matters most."
    return form("Choice", (("entry_numbers", _numbers(count, about, least=1, most=most)),))


@dataclass
class Room:
    """What one request may show. It shrinks when the model finds a request too large."""

    characters: int
    entries: int = MOST_ENTRIES

    @classmethod
    def of(cls, brief: Brief) -> "Room":
        """Two characters for each token of the context leave room for the schema and the answer."""
        window = resolve_model(brief.options.get("model")).context_window() or MOST_CHARACTERS
        return cls(max(min(2 * window - len(brief.instructions), MOST_CHARACTERS), 1))

    def holds(self, count: int, characters: int) -> bool:
        return count <= 2 or (count <= self.entries and characters <= self.characters)

    def holds_all(self, piles: Sequence[Pile]) -> bool:
        return self.holds(len(piles), sum(pile.size for pile in piles))

    def refused(self, result: object, count: int) -> bool:
        """Whether a request that showed `count` entries was too large. The next shows half."""
        if not is_too_large(result):
            return False
        if count <= 2 and isinstance(result, ContextOverflow):
            raise ContextOverflow(
                "Even two entries of a Group do not fit the model's context. Bound their free "
                "fields with max_length, or use a model with a larger context."
            ) from result
        if count <= 2:
            assert isinstance(result, Exception)
            raise result
        self.entries = min(self.entries, max(count // 2, 2))
        return True

    def share_out(self, sets: Sequence[Sequence[Pile]]) -> list[list[Pile]]:
        """The sets in requests, cut by their content so that an edit changes few requests."""
        counts = [0, *accumulate(map(len, sets))]
        sizes = [0, *accumulate(sum(pile.size for pile in one) for one in sets)]
        found = runs(
            sets,
            lambda gap: hashlib.blake2b(json.dumps(sets[gap][0].shown).encode()).digest(),
            lambda a, b: self.holds(counts[b + 1] - counts[a], sizes[b + 1] - sizes[a]),
        )
        return [list(chain.from_iterable(run)) for run in found if run]


@dataclass
class Grouper:
    """Groups the entries of one list."""

    task: Task
    brief: Brief
    room: Room
    reword: Reword
    with_counts: Callable[[Pile], Pile]
    """The pile with all that code has merged for it in its view."""
    _vectors: Any = field(default=None, init=False)
    _rows: dict[int, int] = field(default_factory=dict, init=False)
    """The row of the vectors for each pile that there was when they were made, by first member."""

    def grouped(self, piles: list[Pile], given: Sequence[Pile] = ()) -> Rounds[list[Pile]]:
        """The final piles. Those for the second list are marked as minor."""
        most = self.task.rule.max
        if isinstance(self.task.rule, rules.Categories):
            return (yield from self.themes(piles, given, len(given) or most or 0))
        if not (most and self.task.wants_themes and len(piles) > most < self.room.entries):
            piles = yield from self.distinct(piles)
        if not most or sum(not pile.is_minor for pile in piles) <= most:
            return piles
        if self.task.wants_themes:
            return (yield from self.themes(piles, (), most))
        kept = yield from self.chosen([pile for pile in piles if not pile.is_minor], most)
        return [replace(pile, is_minor=pile.members[0] not in kept) for pile in piles]

    def distinct(self, piles: list[Pile]) -> Rounds[list[Pile]]:
        """One pile for each thing. A poor measure of nearness can only leave duplicates."""
        number, asks_all = 0, True
        while len(piles) > 1 and number < MOST_ROUNDS:
            is_whole = self.room.holds_all(piles)
            blocks = [piles] if is_whole else (yield from self._blocks(piles, asks_all, number))
            results = yield [self._compare(block, asks_all) for block in blocks]
            after, shown = {pile.members[0]: pile for pile in piles}, 0
            refusals = [self.room.refused(r, len(b)) for b, r in zip(blocks, results, strict=True)]
            for index, (block, result) in enumerate(zip(blocks, results, strict=True)):
                if not refusals[index]:
                    shown += len([after.pop(pile.members[0]) for pile in block])
                    after |= {pile.members[0]: _having_met(pile, number, index) for pile in result}
            joined, piles = len(piles) - len(after), in_order(after.values())
            number += bool(shown) or not blocks
            if not any(refusals):
                asks_all = not is_whole and joined > FRUITFUL * shown
                if not (asks_all or any(pile.chances for pile in piles)):
                    break
        return piles

    def _compare(self, piles: list[Pile], asks_all: bool) -> Any:
        sorting = Sorting(self.task, piles, self.reword)
        guide, data = sorting.guide, dict[str, Any](entries=_labelled(p.shown for p in piles))
        asked = {index for index, pile in enumerate(piles) if asks_all or pile.chances}
        if not asks_all:
            guide, data = guide + LEFT_OUT, {**data, "left_out": list(map(label, sorted(asked)))}
        finish = functools.partial(sorting.joined, asked=asked)
        return self.brief.ask(guide, data, sorting.question, finish)

    def _blocks(self, piles: list[Pile], asks_all: bool, seed: int) -> Rounds[list[list[Pile]]]:
        """Requests that put piles beside the nearest ones that they have not met."""
        nearness, rows = yield from self._nearness(piles)

        def cut() -> list[list[Pile]]:
            sets = {index: [index] for index in range(len(piles))}
            sizes, homes = [pile.size for pile in piles], list(sets)
            for pair in nearness.near_pairs(self._vectors, rows, seed):
                one, other = piles[pair[0]], piles[pair[1]]
                a, b = sorted((homes[pair[0]], homes[pair[1]]))
                is_new = (asks_all or one.chances or other.chances) and not one.met & other.met
                if a != b and is_new and self._is_small(len(sets[a]) + len(sets[b]), sizes, a, b):
                    for index in sets[b]:
                        homes[index] = a
                    sets[a] += sets.pop(b)
                    sizes[a] += sizes[b]
            wanted = (one for one in sets.values() if len(one) > 1 or piles[one[0]].chances)
            blocks = self.room.share_out([[piles[n] for n in sorted(one)] for one in wanted])
            return [block for block in blocks if len(block) > 1]

        return (yield from computed(cut))

    def _is_small(self, count: int, sizes: list[int], a: int, b: int) -> bool:
        """A set takes at most a quarter of a request, so that sets fill their requests well."""
        return count <= 2 or self.room.holds(4 * count, 4 * (sizes[a] + sizes[b]))

    def _nearness(self, piles: Sequence[Pile]) -> Rounds[tuple[Any, list[list[int]]]]:
        """The module, once the vectors are there, and the rows of each pile."""
        nearness = yield from computed(_load_nearness)
        if self._vectors is None:
            texts = [pile.text for pile in piles]
            if resolve_embedder():
                (self._vectors,) = yield [Embed(texts)]
            else:
                self._vectors = yield from computed(nearness.of_characters, texts)
            self._rows = {pile.members[0]: row for row, pile in enumerate(piles)}
        rows = [[self._rows[n] for n in pile.members if n in self._rows] for pile in piles]
        return nearness, rows

    def themes(self, piles: list[Pile], given: Sequence[Pile], most: int) -> Rounds[list[Pile]]:
        """Name themes from a sample, and then place the other piles.

        While themes are to spare, a pile may fit none, and those get one more round of names.
        """
        themes, left = list(given), piles
        has_other = bool(self.task.rule.rest)
        for is_last in (False, True):
            if left and len(themes) < most:
                named, left = yield from self._name(left, most - len(themes))
                themes = united([*themes, *named])
            spare = most - len(themes)
            may_refuse = has_other or spare >= (len(left) if is_last else 1)
            themes, left = yield from self._place(left, themes, may_refuse)
            if spare < 1:
                break
        return in_order([*themes, *(replace(pile, is_minor=has_other) for pile in left)])

    def _name(self, piles: list[Pile], most: int) -> Rounds[tuple[list[Pile], list[Pile]]]:
        """The themes with the piles that they already hold, and the other piles."""
        rule = self.task.rule
        while True:
            sizes = sum(pile.size for pile in piles)
            room = max(min(self.room.entries, self.room.characters * len(piles) // sizes), 2)
            count = min(room, max(most, len(piles) // 20)) if _is_raw(rule) else room
            sets = yield from self._clusters(piles, count)
            examples = min(room // len(sets), EXAMPLES) if _is_raw(rule) else 1
            sorting = Sorting(self.task, [one[0] for one in sets], self.reword, most)
            data = {"entries": _labelled(_sample(one, examples) for one in sets)}
            (result,) = yield [self.brief.ask(sorting.guide, data, sorting.question, sorting.read)]
            if not self.room.refused(result, sum(len(one[:examples]) for one in sets)):
                break
        held = [[pile for index in own for pile in sets[index]] for _, own in result.groups]
        if isinstance(rule, rules.Categories) and rule.trust_clusters and resolve_embedder():
            clear = yield from self._clear_members(sets, [own for _, own in result.groups])
        else:
            clear = {one[0].members[0] for one in sets if len(one) == 1 or not _is_raw(rule)}
        themes = [
            head.taking(pile for pile in own if pile.members[0] in clear)
            for (head, _), own in zip(result.groups, held, strict=True)
        ]
        placed = {member for theme in themes for member in theme.members}
        return themes, [pile for pile in piles if pile.members[0] not in placed]

    def _clusters(self, piles: list[Pile], count: int) -> Rounds[list[list[Pile]]]:
        if count >= len(piles):
            return [[pile] for pile in piles]
        nearness, rows = yield from self._nearness(piles)
        found = yield from computed(
            lambda: nearness.clusters(nearness.centres(self._vectors, rows), count)
        )
        return [[piles[index] for index in cluster] for cluster in found]

    def _clear_members(self, sets: list[list[Pile]], themes: list[list[int]]) -> Rounds[set[int]]:
        """The first member of each pile whose cluster leaves no doubt about its theme."""
        if all(len(one) == 1 for one in sets):
            return {one[0].members[0] for one in sets}
        nearness = yield from computed(_load_nearness)
        unnamed = [[n] for n in sorted(set(range(len(sets))).difference(*themes))]
        firsts = [[p.members[0] for n in own for p in sets[n]] for own in (*themes, *unnamed)]
        rows = [[self._rows[first] for first in own] for own in firsts]
        clear = yield from computed(nearness.clear_members, self._vectors, rows)
        return {first for first, row in self._rows.items() if row in clear}

    def _place(
        self, piles: list[Pile], themes: list[Pile], may_refuse: bool
    ) -> Rounds[tuple[list[Pile], list[Pile]]]:
        """The themes with the piles that the model gives them, and the piles that fit none."""
        if len(themes) == 1 and not may_refuse:
            return [themes[0].taking([themes[0], *piles])], []
        names = _names(themes)
        menu: dict[str, Any] = {
            name: {} if theme.shown == name else theme.shown
            for name, theme in zip(names, themes, strict=True)
        }
        guide = PLACE.format(f', or "{OTHER}" if none fits' if may_refuse else "")
        choices = (*names, OTHER) if may_refuse else names
        found: dict[str, list[Pile]] = {name: [] for name in (*names, OTHER)}
        brief, room = self.brief, self.room
        if reader := getattr(self.task.rule, "reader", None):
            brief = replace(brief, options=brief.options | {"model": reader()})
            room = yield from computed(Room.of, brief)
        while piles:
            left = max(room.characters - len(json.dumps(menu)), room.characters // 4)
            blocks = _evenly(piles, Room(left, min(room.entries, MOST_PLACED)))
            results = yield [
                brief.ask(
                    guide,
                    {"themes": menu, "entries": _labelled(pile.shown for pile in block)},
                    _placing_form(choices, len(block)),
                    lambda answer: [name for _, name in answer],
                )
                for block in blocks
            ]
            piles = []
            for block, result in zip(blocks, results, strict=True):
                if room.refused(result, len(block)):
                    piles += block
                else:
                    for pile, name in zip(block, result, strict=True):
                        found[name].append(pile)
        filled = [t.taking([t, *found[name]]) for name, t in zip(names, themes, strict=True)]
        return filled, in_order(found[OTHER])

    def chosen(self, piles: list[Pile], most: int) -> Rounds[set[int]]:
        """The first members of the piles that matter most. Each request passes on its best."""
        piles = [_with_support(self.with_counts(pile), pile.support) for pile in piles]
        while len(piles) > most:
            is_whole = self.room.holds_all(piles)
            blocks = [piles] if is_whole else self.room.share_out([[pile] for pile in piles])
            quotas = [most if is_whole else min(most, -(-len(block) // 2)) for block in blocks]
            results = yield list(map(self._choose, blocks, quotas))
            if any([self.room.refused(r, len(b)) for b, r in zip(blocks, results, strict=True)]):  # noqa: C419
                continue
            ranks = {first: rank for picks in results for rank, first in enumerate(picks)}
            best = sorted(piles, key=functools.partial(_standing, ranks))
            piles = in_order(best[: max(most, min(sum(quotas), len(piles) // 2))])
        return {pile.members[0] for pile in piles}

    def _choose(self, piles: list[Pile], most: int) -> Any:
        piles = sorted(piles, key=lambda pile: -pile.support)
        return self.brief.ask(
            CHOOSE.format(most, self.task.name),
            {"entries": _labelled(pile.shown for pile in piles)},
            _choosing_form(len(piles), most),
            lambda answer: list(
                dict.fromkeys(piles[n - 1].members[0] for n in answer.entry_numbers)
            ),
        )


def united(piles: Iterable[Pile]) -> list[Pile]:
    """Piles that read alike become one."""
    alike: dict[str, list[Pile]] = {}
    for pile in piles:
        alike.setdefault(json.dumps(pile.view), []).append(pile)
    return [same[0].taking(same) if same[1:] else same[0] for same in alike.values()]


def likely_requests(task: Task, count: int, size: int, room: Room) -> list[tuple[int, int]]:
    """About what each request reads and writes, for `count` distinct entries of this size."""
    most, fit = task.rule.max or count, max(min(room.entries, room.characters // size), 2)

    def through(entries: int, at_a_time: int, written: int) -> list[tuple[int, int]]:
        parts = [min(at_a_time, entries - start) for start in range(0, entries, at_a_time)]
        return [(part * size, part * written) for part in parts]

    if task.wants_themes and (count > most or _is_raw(task.rule)):
        left = count if _is_raw(task.rule) else count - fit
        placing = through(left, min(fit, MOST_PLACED), 30)
        naming = (min(count, fit) * size, min(count, most) * size)
        return [naming, *((read + naming[1], written) for read, written in placing)]
    passes = (1 if count <= fit else 3) + (count > most) if count > 1 else 0
    return through(count, fit, 6) * passes


def _is_raw(rule: rules.Group) -> bool:
    return isinstance(rule, rules.Categories)


def _load_nearness() -> Any:
    from combinators._typed import nearness

    return nearness


def _having_met(pile: Pile, round: int, request: int) -> Pile:
    return pile if pile.chances else replace(pile, met=pile.met | {(round, request)})


def _standing(ranks: dict[int, int], pile: Pile) -> tuple[int, int]:
    rank = ranks.get(pile.members[0])
    return (-pile.support, MOST_ENTRIES) if rank is None else (-FAVOUR * pile.support, rank)


def _with_support(pile: Pile, support: int) -> Pile:
    return replace(pile, view=pile.view | {"items": support}) if support > 1 else pile


def _sample(cluster: Sequence[Pile], examples: int) -> Any:
    """Its support has one digit, so that a few more items leave the request as it was."""
    if examples > 1:
        return [pile.shown for pile in cluster[:examples]]
    support = sum(pile.support for pile in cluster)
    return _with_support(cluster[0], int(float(f"{support:.0e}"))).shown


def _names(themes: Sequence[Pile]) -> tuple[str, ...]:
    """What an answer calls each theme: its first words, and a number if those are taken."""
    names: dict[str, None] = {OTHER: None}
    for number, theme in enumerate(themes, 1):
        name = " ".join(re.findall(r"\w+", next(_texts(theme.shown), ""))[:5])[:40]
        names[f"{name} #{number}".strip() if name in names or not name else name] = None
    return tuple(names)[1:]


def _evenly(piles: Sequence[Pile], room: Room) -> list[list[Pile]]:
    blocks: list[list[Pile]] = [[]]
    size = 0
    for pile in piles:
        if not room.holds(len(blocks[-1]) + 1, size := size + pile.size):
            blocks.append([])
            size = pile.size
        blocks[-1].append(pile)
    return blocks
