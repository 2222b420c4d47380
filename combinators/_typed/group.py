"""Group: the model says which entries belong together, and code merges each group."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from combinators._steps import ABSENT
from combinators._typed.mergers import Draft, Free, Merger, ruled_entries
from combinators._typed.questions import Question, form
from combinators._typed.record import Record

_GROUPS = "The merged groups. Describe each group that has two or more entries, to cover them all."
_ASSIGNMENT = "Each entry's group number. Give entries one number if they are about the same thing."


@dataclass(frozen=True, eq=False)
class Grouped:
    """Every answer within the schema puts each entry in exactly one group.

    A group that the model leaves undescribed keeps the wording of its first entry.
    """

    entry: Record
    most: int | None
    asks = True

    def draft(self, values: Sequence[Any]) -> Draft:
        entries = list(itertools.chain(*values))
        labels = map(_label, itertools.count())
        views = [{next(labels): self._view(entry) for entry in value} for value in values]

        def finish(answer: Any) -> Any:
            if answer is ABSENT:
                return type(values[0])(entries)
            members: dict[int, list[Any]] = {}
            for entry, (_, number) in zip(entries, answer.assignment, strict=True):
                members.setdefault(number, []).append(entry)
            wording = {g.group_number: g for g in reversed(getattr(answer, "groups", []))}
            return type(values[0])(
                self.entry.draft(group).finish(wording.get(number, ABSENT))
                if len(group) > 1 or number in wording
                else group[0]
                for number, group in members.items()
            )

        question = _question(self, len(entries)) if len(entries) > 1 else None
        return Draft(finish, views, question=question)

    def tidy(self, value: Any) -> Any:
        return type(value)(map(self.entry.tidy, value))

    def ruled(self, value: Any) -> object:
        return ruled_entries(self.entry, value)

    def guess(self, items: int) -> int:
        return min(items, self.most or items) * (self.entry.guess(items) + 30)

    def _view(self, entry: Any) -> Any:
        (view,) = self.entry.draft([entry]).views
        return {} if view is ABSENT else view


def _label(index: int) -> str:
    """Local to one request, so that an edit elsewhere leaves the request as it was."""
    return f"e{index + 1}"


@functools.lru_cache(maxsize=1024)
def _question(grouped: Grouped, entries: int) -> Question | None:
    most = min(entries, grouped.most or entries)
    number = Question(Annotated[int, Field(ge=1, le=most)])
    fields = []
    if wording := _free_fields(grouped.entry):
        group: Any = form(grouped.entry.cls.__name__, (("group_number", number), *wording))
        about = Field(max_length=most, description=_GROUPS)
        fields.append(("groups", Question(Annotated[list[group.annotation], about])))
    numbers: Any = form("Assignment", tuple((_label(index), number) for index in range(entries)))
    about = Field(description=_ASSIGNMENT)
    fields.append(("assignment", Question(Annotated[numbers.annotation, about])))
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
