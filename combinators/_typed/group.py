"""Group: the model says which entries belong together, and code merges each group."""

import functools
import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from operator import itemgetter
from typing import Annotated, Any, Literal

from pydantic import Field

from combinators._engine.steps import ABSENT
from combinators._typed.drafts import Claim, Draft, Layout, Split, Whole, numbered
from combinators._typed.mergers import Free, Merger, SetAside, ruled_entries
from combinators._typed.partition import Entries
from combinators._typed.questions import Question, form
from combinators._typed.record import Record

MEMBERS = "entry_numbers"
"""In an answer, a group lists its entries and then words them. A small model that gives each entry
a group number instead goes by position, or puts them all in one."""

_GROUPS = "The groups. Each lists its entries by number, such as 3 for e3, and no entry is in two."
_WORDING = (
    " Word each group as one entry, which stands for them all and is about as short as one of them."
)
_TRIAGE = "For each entry, whether to keep it, or to set it aside because it is only trivia."
_CHOICE = Question(Literal["keep", "set aside"])
"""A choice of its own, in words: given a group number for it, a small model loses what matters."""


@dataclass(frozen=True, eq=False)
class Grouped:
    """Every answer within the schema puts each entry in exactly one group, or sets it aside.

    An entry loses its own wording only to one that the model wrote for exactly its group. The
    groups that still need one are the draft that `finish` returns.
    """

    entry: Record
    most: int | None
    rest: str | None
    asks = True

    def draft(self, values: Sequence[Any]) -> Draft:
        entries = list(itertools.chain(*values))
        labels = map(_label, itertools.count())
        views = [{next(labels): self._view(entry) for entry in value} for value in values]

        def read(answer: Any) -> tuple[list[tuple[list[Any], Any]], list[Any]]:
            """Each group with its wording, if it has one, and the entries that are set aside."""
            triage = dict(answer.triage) if self.rest else {}
            listed = [frozenset(n - 1 for n in getattr(one, MEMBERS)) for one in answer.groups]
            aside = {n for n in range(len(entries)) if triage.get(_label(n)) == "set aside"}
            aside = aside.difference(*listed)
            shown = [view for part in views for view in part.values()]
            kept = Entries({n: view for n, view in enumerate(shown) if n not in aside})
            wordings = {
                members: wording
                for members, wording in _wordings(listed, answer.groups).items()
                if not kept.is_of_others(wording.model_dump(mode="json"), members)
            }
            groups = [
                ([entries[n] for n in group], wordings.get(frozenset(group)))
                for group in kept.partition(listed, self.most)
            ]
            return groups, [entries[n] for n in sorted(aside)]

        def claims(answer: Any) -> Iterator[Claim]:
            for group, wording in read(answer)[0]:
                if wording is not None and len(group) > 1:
                    draft = self.entry.draft(group)
                    yield from (Claim(texts, draft.merged) for texts, _ in draft.claims(wording))

        def finish(answer: Any) -> Any:
            if answer is ABSENT:
                return type(values[0])(entries)
            groups, aside = read(answer)

            def build(merged: dict[int, Any]) -> Any:
                kept = type(values[0])(merged.values())
                return SetAside(kept, aside) if aside else kept

            drafts = {n: self._draft_group(*group) for n, group in enumerate(groups)}
            follow_up = Whole(
                "Wordings",
                lambda members: Layout(numbered("g", members), [ABSENT] * len(values)),
                build,
                divisible=True,
            ).draft(drafts)
            return follow_up if follow_up.question else follow_up.finish(ABSENT)

        def split() -> Split | None:
            """Ask only which entries belong together. The follow-up can split by groups."""
            alone = Draft(finish, views, question=_question(self, len(entries), worded=False))
            return Split([alone], itemgetter(0)) if self.entry.asks else None

        question = _question(self, len(entries), worded=True) if len(entries) > 1 else None
        return Draft(finish, views, question=question, split=split, claims=claims)

    def tidy(self, value: Any) -> Any:
        return type(value)(map(self.entry.tidy, value))

    def ruled(self, value: Any) -> object:
        return ruled_entries(self.entry, value)

    def guess(self, items: int) -> int:
        return min(items, self.most or items) * (self.entry.guess(items) + 30)

    def _draft_group(self, group: Sequence[Any], wording: Any) -> Draft:
        """The entry that a group merges to. It has a question only if it still needs wording."""
        if len(group) == 1:
            return Draft(lambda _: group[0], [])
        draft = self.entry.draft(group)
        first, *others = (_free_values(self.entry, entry) for entry in group)
        if wording is not None or all(other == first for other in others):
            return Draft(lambda _: draft.finish(ABSENT if wording is None else wording), [])
        shown: dict[str, Any] = {"parts": [{} if view is ABSENT else view for view in draft.views]}
        if draft.merged is not ABSENT:
            shown["merged"] = draft.merged
        return Draft(draft.finish, [], question=draft.question, groups=shown, claims=draft.claims)

    def _view(self, entry: Any) -> Any:
        (view,) = self.entry.draft([entry]).views
        return {} if view is ABSENT else view


def _wordings(listed: Sequence[Set[int]], written: Sequence[Any]) -> dict[Set[int], Any]:
    """The wording for each set of entries, unless the model gave it two."""
    pairs = [pair for pair in zip(listed, written, strict=True) if len(dict(pair[1])) > 1]
    wordings = dict(pairs)
    disputed = {members for members, one in pairs if one != wordings[members]}
    return {members: one for members, one in wordings.items() if members not in disputed}


def _free_values(merger: Merger, value: Any) -> Any:
    if isinstance(merger, Record) and value is not None:
        asked = ((name, field) for name, field in merger.fields.items() if field.asks)
        return [_free_values(field, getattr(value, name)) for name, field in asked]
    return value


def _label(index: int) -> str:
    """An entry's label. Each request counts from 1, so that an edit elsewhere keeps it cached."""
    return f"e{index + 1}"


@functools.lru_cache(maxsize=1024)
def _question(grouped: Grouped, entries: int, worded: bool) -> Question | None:
    most = min(entries, grouped.most or entries)
    fields = []
    if grouped.rest:
        choices: Any = form("Triage", tuple((_label(index), _CHOICE) for index in range(entries)))
        about = Field(description=_TRIAGE)
        fields.append(("triage", Question(Annotated[choices.annotation, about])))
    number = Annotated[int, Field(ge=1, le=entries)]
    members = Question(Annotated[list[number], Field(min_length=1, max_length=entries)])
    wording = _free_fields(grouped.entry) if worded else ()
    group: Any = form(grouped.entry.cls.__name__, ((MEMBERS, members), *wording))
    about = Field(max_length=most, description=_GROUPS + (_WORDING if wording else ""))
    fields.append(("groups", Question(Annotated[list[group.annotation], about])))
    return form("Grouping", tuple(fields))


def _free_fields(record: Record) -> tuple[tuple[str, Question], ...]:
    questions = ((name, _fixed_question(field)) for name, field in record.fields.items())
    return tuple((name, question) for name, question in questions if question)


def _fixed_question(merger: Merger) -> Question | None:
    if isinstance(merger, Record):
        return form(merger.cls.__name__, _free_fields(merger))
    return merger.question if isinstance(merger, Free) else None


def can_be_grouped(merger: Merger) -> bool:
    """Whether the model can word an entry before code knows which entries it merges."""
    if isinstance(merger, Record):
        return all(map(can_be_grouped, merger.fields.values()))
    return isinstance(merger, Free) or not merger.asks
