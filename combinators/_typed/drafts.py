"""A merge under way: what code has done, and what the model must still see and write."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from combinators._engine.steps import ABSENT
from combinators._typed.questions import Question, form


class Split(NamedTuple):
    """Smaller drafts that can be asked side by side. `join` takes their values."""

    drafts: Sequence["Draft"]
    join: Callable[[Sequence[Any]], Any]
    """Gives the merged value, or a draft of what is left to ask."""


@dataclass(frozen=True)
class Draft:
    finish: Callable[[Any], Any]
    """From the model's answer to the merged value. For ABSENT, free fields are the first part's."""
    views: Sequence[Any]
    """What the model sees of each value, or ABSENT."""
    merged: Any = ABSENT
    """What the model sees of the result that code has already merged."""
    question: Question | None = None
    split: Callable[[], Split | None] = lambda: None
    """Another way to the value, for when this draft is too large for one request."""
    claims: Callable[[Any], Iterable[str]] = lambda _: ()
    """The Grounded texts in the free fields that `finish` would take from an answer."""
    guides: Sequence[str] = ()
    """What the model is told of the Groups that it is asked about."""


Members = Mapping[Any, Draft]


class Layout(NamedTuple):
    """What one request shows of a value's members, and what it calls their answers."""

    labels: Mapping[Any, str]
    """For each member that has a question, the name of its answer."""
    views: Sequence[Any]
    merged: Any = ABSENT


@dataclass(frozen=True)
class Whole:
    """A value made of members that merge each on their own: fields or keys."""

    name: str
    lay_out: Callable[[Members], Layout]
    build: Callable[[dict[Any, Any]], Any]
    divisible: bool
    """Whether members may go in separate requests. A model's fields may not: they should agree."""

    def draft(self, members: Members) -> Draft:
        labels, views, merged = self.lay_out(members)

        def finish(answer: Any) -> Any:
            written = {} if answer is ABSENT or answer is None else dict(answer)
            answers = {key: written.get(label, ABSENT) for key, label in labels.items()}
            return self.build(
                {key: d.finish(answers.get(key, ABSENT)) for key, d in members.items()}
            )

        def claims(answer: Any) -> Iterable[str]:
            written = dict(answer)
            return [claim for label, d in asked.items() for claim in d.claims(written[label])]

        asked = {label: members[key] for key, label in labels.items()}
        question = form(self.name, tuple((label, d.question) for label, d in asked.items()))
        guides = [guide for draft in asked.values() for guide in draft.guides]
        return Draft(finish, views, merged, question, lambda: self._split(members), claims, guides)

    def _split(self, members: Members) -> Split | None:
        asked = [key for key, draft in members.items() if draft.question]
        if self.divisible and len(asked) > 1:
            return self._in_halves(members, asked)
        for key in asked:
            if inner := members[key].split():
                return self._within(members, key, inner)
        return None

    def _in_halves(self, members: Members, asked: Sequence[Hashable]) -> Split:
        halves = asked[: len(asked) // 2], asked[len(asked) // 2 :]
        as_dict = replace(self, build=dict)
        drafts = [as_dict.draft({key: members[key] for key in half}) for half in halves]
        return Split(drafts, lambda found: self._resume(members, found[0] | found[1]))

    def _within(self, members: Members, key: Hashable, inner: Split) -> Split:
        """Split one member's request. The other members' questions are asked after that."""
        unasked = {other: draft for other, draft in members.items() if not draft.question}
        as_member = replace(self, build=itemgetter(key))
        drafts = [as_member.draft(unasked | {key: each}) for each in inner.drafts]
        return Split(drafts, lambda found: self._resume(members, {key: inner.join(found)}))

    def _resume(self, members: Members, found: dict[Any, Any]) -> Any:
        """The value, or a draft of the members that are still to be asked about."""
        draft = self.draft({key: _after(d, found.get(key, d)) for key, d in members.items()})
        return draft if draft.question else draft.finish(ABSENT)


def numbered(prefix: str, members: Members) -> dict[Any, str]:
    """A label for each member that has a question."""
    asked = (key for key, draft in members.items() if draft.question)
    return {key: f"{prefix}{number}" for number, key in enumerate(asked, 1)}


def _after(draft: Draft, result: Any) -> Draft:
    """A member's draft once its split requests are done. One that has its value asks no more."""
    if isinstance(result, Draft):
        return result
    return Draft(lambda _: result, [ABSENT] * len(draft.views))
