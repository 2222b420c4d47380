"""Deciding the groups of a `Group`: code proposes, the model decides, and code keeps count.

There are three jobs. `distinct` joins the entries that stand for the same thing, `themes` sorts
entries into a few themes, and `chosen` picks those that matter most. None needs all the entries to
fit one request.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from agent_turn import Model
from agent_turn.extend import resolve_embedder
from combinators._fields import rules
from combinators._typed.piles import (
    MOST_ENTRIES,
    Pile,
    Reword,
    Room,
    Sorting,
    Task,
    choosing_form,
    in_order,
    label,
    labelled,
    placing_form,
    texts_in,
    united,
    wording_form,
)
from combinators._typed.questions import Ask
from combinators._typed.rounds import Brief, Rounds, computed, near, vectors_of

MOST_ROUNDS = 6
FRUITFUL = 0.02
"""The search for duplicates goes on while a round joins this share of what it shows."""
FEW = 4
"""So many entries are compared with no proposal from code."""
MOST_PLACED = 100
"""So many entries are given their themes in one request."""
CLUSTER = 20
EXAMPLES = 5
"""Raw items are clustered by about so many, and each cluster is named from so many of them."""
OTHER = "other"

LIKELY = " `likely` is a guess from their wording alone. Correct it where it is wrong."
LEFT_OUT = " An earlier answer passed over those in `left_out`. Place only those now."
WORD = (
    "Each of the `entries` shows a few items that look alike. Write the theme of each, and exactly "
    "the same one for entries that are about the same thing."
)
PLACE = "Give each of the `entries` the one of the `themes` that fits it best{}."
GUESS = " A first guess follows an entry in brackets."
CHOOSE = (
    "Choose the {} `entries` that matter most. `items` says how many items support an entry, if "
    "more than one does. Weigh that with what it says, and choose no two that say the same. "
    "`likely` is a guess from the support alone. Correct it where it is wrong."
)


@dataclass
class Grouper:
    """Groups the entries of one list."""

    task: Task
    brief: Brief
    room: Room
    reword: Reword
    with_counts: Callable[[Pile], Pile]
    """The pile with all that code has merged for it in its view."""
    piles: list[Pile]
    """As they are before the model has said anything."""
    _vectors: Any = field(default=None, init=False)
    _rows: dict[int, int] = field(default_factory=dict, init=False)
    """The row of the vectors for each of `piles`, by its first member."""
    _guesses: dict[int, Pile] = field(default_factory=dict, init=False)
    """For a pile's first member, the theme of the cluster that it lay in."""

    def grouped(self, given: Sequence[Pile] = ()) -> Rounds[list[Pile]]:
        """The final piles. Those for the second list are marked as minor."""
        piles, most = self.piles, self.task.rule.max
        if self.task.is_raw:
            return (yield from self.themes(piles, given, len(given) or most or 0))
        # With themes to spare, or more than a request can name, first join what is the same.
        if not (most and self.task.wants_themes and most < min(len(piles), self.room.entries)):
            piles = yield from self.distinct(piles)
        if not most or sum(not pile.is_minor for pile in piles) <= most:
            return piles
        if self.task.wants_themes:
            return (yield from self.themes(piles, (), most))
        kept = yield from self.chosen([pile for pile in piles if not pile.is_minor], most)
        return [replace(pile, is_minor=pile.members[0] not in kept) for pile in piles]

    def _near(self, function: str, piles: Sequence[Pile], *more: Any) -> Rounds[Any]:
        """What this function of `nearness` gives for the vectors, the piles' rows and `more`."""
        if self._vectors is None:
            self._vectors = yield from vectors_of([pile.text for pile in self.piles])
            self._rows = {pile.members[0]: row for row, pile in enumerate(self.piles)}
        rows = [[self._rows[n] for n in pile.members if n in self._rows] for pile in piles]
        return (yield from near(function, self._vectors, rows, *more))

    # One pile for each thing.

    def distinct(self, piles: list[Pile]) -> Rounds[list[Pile]]:
        """A poor measure of nearness can only leave duplicates."""
        number, asks_all = 0, True
        while (len(piles) > 1 or self.task.has_trivia) and number < MOST_ROUNDS:
            is_whole = self.room.holds_all(piles)
            blocks = [piles] if is_whole else (yield from self._blocks(piles, asks_all, number))
            asks = []
            for block in blocks:
                asks.append((yield from self._compare(block, asks_all)))
            results = yield asks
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

    def _compare(self, piles: list[Pile], asks_all: bool) -> Rounds[Ask[list[Pile]]]:
        """The request for one block. Piles that are very near stand together, as a proposal."""
        guide, data = "", dict[str, Any]()
        if len(piles) > FEW and asks_all:
            sets = yield from self._near("very_near", piles)
            piles, places = [piles[n] for one in sets for n in one], iter(range(1, len(piles) + 1))
            groups = [[next(places) for _ in one] for one in sets if len(one) > 1]
            guide, data = LIKELY, {"likely": {"alone": list(places), "groups": groups}}
        asked = {index for index, pile in enumerate(piles) if asks_all or pile.chances}
        if not asks_all:
            guide, data = LEFT_OUT, {"left_out": list(map(label, sorted(asked)))}
        sorting = Sorting(self.task, piles, self.reword)
        data = {"entries": labelled(pile.shown for pile in piles), **data}
        finish = partial(sorting.joined, asked=asked)
        return self.brief.ask(sorting.guide + guide, data, sorting.question, finish)

    def _blocks(self, piles: list[Pile], asks_all: bool, seed: int) -> Rounds[list[list[Pile]]]:
        """Requests that put piles beside the nearest ones that they have not met."""
        pairs = yield from self._near("near_pairs", piles, seed)

        def cut() -> list[list[Pile]]:
            sets = {index: [index] for index in range(len(piles))}
            sizes, homes = [pile.size for pile in piles], list(sets)
            for first, second in pairs:
                one, other = piles[first], piles[second]
                a, b = sorted((homes[first], homes[second]))
                if a == b or one.met & other.met or not (asks_all or one.chances or other.chances):
                    continue
                # A set takes at most a quarter of a request, so that sets fill requests well.
                count = len(sets[a]) + len(sets[b])
                if count == 2 or self.room.holds(4 * count, 4 * (sizes[a] + sizes[b])):
                    for index in sets[b]:
                        homes[index] = a
                    sets[a] += sets.pop(b)
                    sizes[a] += sizes[b]
            wanted = (one for one in sets.values() if len(one) > 1 or piles[one[0]].chances)
            blocks = self.room.share_out([[piles[n] for n in sorted(one)] for one in wanted])
            return [block for block in blocks if len(block) > 1]

        return (yield from computed(cut))

    # A few themes.

    def themes(self, piles: list[Pile], given: Sequence[Pile], most: int) -> Rounds[list[Pile]]:
        """Name themes from a sample, and then place the other piles.

        While themes are to spare, a pile may fit none, and those get one more round of names.
        """
        themes, left = list(given), piles
        name = self._name_clusters if self.task.is_raw else self._name
        has_other = bool(self.task.rule.rest)
        for is_last in (False, True):
            if left and len(themes) < most:
                named, left = yield from name(left, most - len(themes))
                themes = united([*themes, *named])
            spare = most - len(themes)
            may_refuse = has_other or spare >= (len(left) if is_last else 1)
            themes, left = yield from self._place(left, themes, may_refuse)
            if spare < 1:
                break
        return in_order([*themes, *(replace(pile, is_minor=has_other) for pile in left)])

    def _name(self, piles: list[Pile], most: int) -> Rounds[tuple[list[Pile], list[Pile]]]:
        """Themes that hold the sample which they were named from, and the other piles."""
        while True:
            fitting = self.room.characters * len(piles) // sum(pile.size for pile in piles)
            clusters = yield from self._clusters(piles, max(min(self.room.entries, fitting), 2))
            sample = [cluster[0] for cluster in clusters]
            sorting = Sorting(self.task, sample, self.reword, most)
            guide, data = sorting.guide, dict[str, Any](entries=labelled(map(_typical, clusters)))
            if len(sample) > max(most, FEW):
                likely = yield from self._near("clusters", sample, most)
                guide, data["likely"] = (
                    guide + LIKELY,
                    [sorted(n + 1 for n in one) for one in likely],
                )
            (result,) = yield [self.brief.ask(guide, data, sorting.question, sorting.read)]
            if not self.room.refused(result, len(sample)):
                themes = [head.taking(sample[n] for n in own) for head, own in result.groups]
                return themes, _outside(themes, piles)

    def _name_clusters(self, piles: list[Pile], most: int) -> Rounds[tuple[list[Pile], list[Pile]]]:
        """The same for raw items. Their clusters are worded, and those are the entries to group."""
        count = _cluster_count(len(piles), most)
        worded = united((yield from self._worded((yield from self._clusters(piles, count)))))
        if len(worded) > most:
            named, unnamed = yield from self._name(worded, most)
        else:
            named, unnamed = (yield from self.distinct(worded)), []
        firsts = {pile.members[0]: pile for pile in piles}
        held = [[firsts[n] for n in theme.members if n in firsts] for theme in named]
        clear = {own[0].members[0] for own in held if len(own) == 1 and count >= len(piles)}
        if getattr(self.task.rule, "trust_clusters", False) and resolve_embedder():
            rows = yield from self._near("clear_members", [*named, *unnamed])
            clear |= {self.piles[row].members[0] for row in rows}
        themes = []
        for theme, own in zip(named, held, strict=True):
            themes.append(theme.taking(pile for pile in own if pile.members[0] in clear))
            self._guesses |= {pile.members[0]: theme for pile in own}
        return themes, _outside(themes, piles)

    def _clusters(self, piles: list[Pile], count: int) -> Rounds[list[list[Pile]]]:
        """Each begins with its most typical piles."""
        if count >= len(piles):
            return [[pile] for pile in piles]
        found = yield from self._near("clusters", piles, count)
        return [[piles[index] for index in cluster] for cluster in found]

    def _worded(self, clusters: list[list[Pile]]) -> Rounds[list[Pile]]:
        """A pile for each cluster, in the model's words."""
        wording = self.task.wording
        shown = [
            Pile(
                (number,), {"items": [pile.shown for pile in cluster[:EXAMPLES]]}, None, 0, "items"
            )
            for number, cluster in enumerate(clusters)
        ]

        def ask(block: list[Pile]) -> Ask[list[Pile]]:
            def finish(answer: Any) -> list[Pile]:
                pairs = zip(block, answer, strict=True)
                return [self.reword(clusters[one.members[0]], words) for one, (_, words) in pairs]

            data = {"entries": labelled(pile.shown for pile in block)}
            return self.brief.ask(WORD, data, wording_form(wording, len(block)), finish)

        room = Room(self.room.characters, MOST_ENTRIES // EXAMPLES)
        return [pile for _, pile in (yield from _of_each(shown, room, ask))]

    def _place(
        self, piles: list[Pile], themes: list[Pile], may_refuse: bool
    ) -> Rounds[tuple[list[Pile], list[Pile]]]:
        """The themes with the piles that the model gives them, and the piles that fit none."""
        if not piles or (len(themes) == 1 and not may_refuse):
            return [themes[0].taking([themes[0], *piles]), *themes[1:]], []
        brief, names = self.brief, _names(themes)
        if isinstance(rule := self.task.rule, rules.Categories) and rule.reader:
            brief = replace(brief, options=brief.options | {"model": rule.reader()})
        menu = dict(zip(names, (theme.shown for theme in themes), strict=True))
        by_text = dict(zip((theme.text for theme in themes), names, strict=True))
        guide = PLACE.format(f', or "{OTHER}" if none fits' if may_refuse else "")

        def shown(pile: Pile) -> Any:
            guess = self._guesses.get(pile.members[0])
            return f"{pile.shown} [{by_text[guess.text]}]" if guess else pile.shown

        def ask(block: list[Pile]) -> Ask[list[str]]:
            data = {"themes": menu, "entries": labelled(map(shown, block))}
            question = placing_form((*names, OTHER) if may_refuse else names, len(block))
            told = guide + GUESS * bool(self._guesses)
            return brief.ask(told, data, question, lambda answer: [name for _, name in answer])

        whole = (yield from computed(Room.of, brief)).characters
        room = Room(max(whole - len(json.dumps(menu)), whole // 4), MOST_PLACED)
        found: dict[str, list[Pile]] = {name: [] for name in (*names, OTHER)}
        for pile, name in (yield from _of_each(piles, room, ask)):
            found[name].append(pile)
        filled = [t.taking([t, *found[name]]) for name, t in zip(names, themes, strict=True)]
        return filled, in_order(found[OTHER])

    # Those that matter most.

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
            best = sorted(piles, key=partial(_standing, ranks))
            piles = in_order(best[: max(most, min(sum(quotas), len(piles) // 2))])
        return {pile.members[0] for pile in piles}

    def _choose(self, piles: list[Pile], most: int) -> Ask[list[int]]:
        piles = sorted(piles, key=lambda pile: -pile.support)
        return self.brief.ask(
            CHOOSE.format(most),
            {"entries": labelled(pile.shown for pile in piles), "likely": [*range(1, most + 1)]},
            choosing_form(len(piles), most),
            lambda answer: list(
                dict.fromkeys(piles[n - 1].members[0] for n in answer.entry_numbers)
            ),
        )


class Likely(NamedTuple):
    """About how many characters a request reads and writes."""

    read: int
    written: int
    reader: Callable[[], Model] | None = None
    """Gives the model that is asked, if that is not the combiner's."""


def likely_requests(task: Task, count: int, size: int, room: Room) -> list[Likely]:
    """The requests for `count` distinct entries of this size."""
    most, fit = task.rule.max or count, max(min(room.entries, room.characters // size), 2)

    def through(entries: int, at_a_time: int, written: int, read: int = size) -> list[Likely]:
        parts = [min(at_a_time, entries - start) for start in range(0, entries, at_a_time)]
        return [Likely(part * read, part * written) for part in parts]

    def placing(entries: int, themes: int) -> list[Likely]:
        reader = getattr(task.rule, "reader", None)
        blocks = through(entries, min(fit, MOST_PLACED), 30)
        return [Likely(one.read + themes * size, one.written, reader) for one in blocks]

    if isinstance(task.rule, rules.Categories):
        if task.rule.given:
            return placing(count, len(task.rule.given))
        clusters = min(_cluster_count(count, most), count)
        each = size * min(EXAMPLES, -(-count // max(clusters, 1)))
        wording = through(clusters, max(min(MOST_ENTRIES, fit) // EXAMPLES, 1), size, each)
        joining = [Likely(clusters * size, clusters * 6)] if clusters > 1 else []
        return [*wording, *joining, *placing(count, min(clusters, most))]
    if task.wants_themes and count > most:
        return [Likely(min(count, fit) * size, most * size), *placing(count - fit, most)]
    if count < 2 and not task.has_trivia:
        return []
    return through(count, fit, 6) * ((1 if count <= fit else 3) + (count > most))


def _cluster_count(items: int, most: int) -> int:
    return max(most, min(items // CLUSTER, MOST_ENTRIES))


def _of_each(
    piles: list[Pile], room: Room, ask: Callable[[list[Pile]], Ask[list[Any]]]
) -> Rounds[list[tuple[Pile, Any]]]:
    """Each pile with its answer, from requests that give one for every pile that they show."""
    answered: list[tuple[Pile, Any]] = []
    while piles:
        blocks, piles = room.fill(piles), []
        for block, result in zip(blocks, (yield list(map(ask, blocks))), strict=True):
            if room.refused(result, len(block)):
                piles += block
            else:
                answered += zip(block, result, strict=True)
    return answered


def _outside(themes: Sequence[Pile], piles: Sequence[Pile]) -> list[Pile]:
    placed = {member for theme in themes for member in theme.members}
    return [pile for pile in piles if pile.members[0] not in placed]


def _having_met(pile: Pile, round: int, request: int) -> Pile:
    return pile if pile.chances else replace(pile, met=pile.met | {(round, request)})


def _standing(ranks: dict[int, int], pile: Pile) -> tuple[int, int]:
    """The model's picks come first. Support decides who fills any places that it left."""
    return ranks.get(pile.members[0], MOST_ENTRIES), -pile.support


def _with_support(pile: Pile, support: int) -> Pile:
    return replace(pile, view=pile.view | {"items": support}) if support > 1 else pile


def _typical(cluster: Sequence[Pile]) -> Any:
    """What stands for a cluster. Its support has one digit, so a few more items change nothing."""
    support = sum(pile.support for pile in cluster)
    return _with_support(cluster[0], int(float(f"{support:.0e}"))).shown


def _names(themes: Sequence[Pile]) -> tuple[str, ...]:
    """What an answer calls each theme: its first words, and a number if those are taken."""
    names: dict[str, None] = {OTHER: None}
    for number, theme in enumerate(themes, 1):
        name = " ".join(re.findall(r"\w+", next(texts_in(theme.shown), ""))[:5])[:40]
        names[f"{name} #{number}".strip() if name in names or not name else name] = None
    return tuple(names)[1:]
