"""How each kind of field merges.

A merge has two steps. `draft` does what code can, and says what the model should see and write.
The draft's `finish` then takes the model's answer, or ABSENT where there is none.
"""

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel, RootModel, ValidationError

from agent_turn import AgentTurnError, InputError, UsageError
from agent_turn.extend import adapter, explain, guess_characters
from combinators._steps import ABSENT
from combinators._typed.exact import Reducer, identity
from combinators._typed.questions import Question, form


@dataclass(frozen=True)
class Draft:
    finish: Callable[[Any], Any]
    views: Sequence[Any]
    """What the model sees of each value, or ABSENT."""
    merged: Any = ABSENT
    """What the model sees of the result that code has already merged."""
    question: Question | None = None


class Merger(Protocol):
    @property
    def asks(self) -> bool:
        """Whether a merge can need the model."""

    def draft(self, values: Sequence[Any]) -> Draft: ...

    def guess(self, items: int) -> int:
        """About how many characters the model writes for a value that covers so many items."""


def draft_present(merger: Merger, values: Sequence[Any]) -> Draft:
    """Draft the values that are not None. Only a free field is written even from nothing."""
    present = [value for value in values if value is not None]
    if len(present) == len(values) or isinstance(merger, Free):
        return merger.draft(values)
    if not present:
        return Draft(lambda _: None, [ABSENT] * len(values))
    draft = merger.draft(present)
    views = iter(draft.views)
    spread = [ABSENT if value is None else next(views) for value in values]
    return Draft(draft.finish, spread, draft.merged, draft.question)


@dataclass(frozen=True)
class Ruled:
    """Code merges it."""

    reduce: Reducer
    shown: bool
    asks = False

    def draft(self, values: Sequence[Any]) -> Draft:
        merged = self.reduce(values)
        if self.shown:
            return Draft(lambda _: merged, values, merged)
        return Draft(lambda _: merged, [ABSENT] * len(values))

    def guess(self, items: int) -> int:
        return 0


class Free:
    """The model writes it."""

    asks = True

    def __init__(self, question: Question) -> None:
        self.question = question
        self._characters = guess_characters(adapter(question.annotation).json_schema())

    def draft(self, values: Sequence[Any]) -> Draft:
        first = next((value for value in values if value is not None), None)
        return Draft(lambda a: first if a is ABSENT else a, values, question=self.question)

    def guess(self, items: int) -> int:
        return self._characters


@dataclass(frozen=True)
class Counted:
    """The length of a sibling field."""

    field: str
    shown: bool


@dataclass(frozen=True)
class Record:
    """A model, field by field."""

    cls: type[BaseModel]
    fields: Mapping[str, Merger]
    counts: Mapping[str, Counted]

    @property
    def asks(self) -> bool:
        return any(field.asks for field in self.fields.values())

    def draft(self, values: Sequence[BaseModel]) -> Draft:
        for value in values:
            self.refuse_extras(value)
        drafts = {
            name: draft_present(field, [getattr(value, name) for value in values])
            for name, field in self.fields.items()
        }
        views = [
            self._view({name: d.views[index] for name, d in drafts.items()}, vars(value))
            for index, value in enumerate(values)
        ]
        counted = {count.field for count in self.counts.values()}
        known = {name: drafts[name].finish(ABSENT) for name in counted if not drafts[name].question}
        merged = self._view({name: draft.merged for name, draft in drafts.items()}, known)
        asked = tuple((name, draft.question) for name, draft in drafts.items() if draft.question)

        def finish(answer: Any) -> BaseModel:
            written = {} if answer is ABSENT else dict(answer)
            return self._build({n: d.finish(written.get(n, ABSENT)) for n, d in drafts.items()})

        return Draft(finish, views, merged, form(self.cls.__name__, asked))

    def guess(self, items: int) -> int:
        return sum(len(name) + f.guess(items) for name, f in self.fields.items() if f.asks)

    def refuse_extras(self, value: BaseModel) -> None:
        if type(value) is self.cls and not value.model_extra:
            return
        if extras := [name for name, _ in value if name not in self.cls.model_fields]:
            raise InputError(
                f"A merge would lose {', '.join(extras)}, which {self.cls.__name__} does not "
                "declare. Declare each as a field."
            )

    def _view(self, views: dict[str, Any], values: Mapping[str, Any]) -> Any:
        for name, count in self.counts.items():
            if count.shown and count.field in values:
                views[name] = len(values[count.field] or ())
        return {name: view for name, view in views.items() if view is not ABSENT} or ABSENT

    def _build(self, values: dict[str, Any]) -> BaseModel:
        values |= {name: len(values[count.field] or ()) for name, count in self.counts.items()}
        written = [name for name, field in self.fields.items() if field.asks]
        built = assemble(self.cls, values, written, UsageError)
        for name, value in values.items():
            field = self.fields.get(name)
            if not isinstance(field, Free) and not _same(value, getattr(built, name), field):
                raise UsageError(
                    f"A validator changed {self.cls.__name__}.{name} after its rule merged it, so "
                    "the result would depend on the grouping. Move that logic into a Rule."
                )
        return built


def assemble(
    cls: type[BaseModel],
    values: Mapping[str, Any],
    written: Collection[str],
    code_error: type[AgentTurnError],
) -> BaseModel:
    """Validate with the user's class. Raises ValueError only if the model can mend the fault."""
    # Copies, so that a validator that changes a collection in place still shows as a change.
    data = {name: copy.copy(v) if isinstance(v, Collection) else v for name, v in values.items()}
    rooted = issubclass(cls, RootModel)
    try:
        return cls.model_validate(data["root"] if rooted else data, by_name=True, by_alias=False)
    except ValidationError as error:
        blamed = {problem["loc"][0] for problem in error.errors() if problem["loc"] and not rooted}
        if written and blamed <= set(written):
            raise
        raise code_error(
            f"{cls.__name__} refuses what code computed for it: {explain(error)}."
        ) from error


def _same(merged: Any, validated: Any, field: Merger | None) -> bool:
    if field and field.asks and isinstance(merged, list | tuple):  # Entries may be reordered.
        return len(merged) == len(validated) and all(entry in validated for entry in merged)
    return bool(merged == validated or (merged != merged and validated != validated))


@dataclass(frozen=True)
class Keyed:
    """A dict, or a list of models with a `key` field. Only entries with equal keys merge."""

    entry: Merger
    key: str | None = None

    @property
    def asks(self) -> bool:
        return self.entry.asks

    def draft(self, values: Sequence[Any]) -> Draft:
        found: dict[Hashable, list[tuple[int, Any, Any]]] = {}
        for part, value in enumerate(values):
            for key, entry in self._entries(value):
                found.setdefault(identity(key), []).append((part, key, entry))
        drafts = {
            key: draft_present(self.entry, [entry for _, _, entry in entries])
            for key, entries in found.items()
            if len(entries) > 1
        }
        # Keys are the user's text, which providers do not accept as the names of properties.
        asked = [(key, draft.question) for key, draft in drafts.items() if draft.question]
        labels = {key: f"k{number}" for number, (key, _) in enumerate(asked, 1)}
        views: list[list[Any]] = [[] for _ in values]
        for key, label in labels.items():
            for (part, name, _), view in zip(found[key], drafts[key].views, strict=True):
                if view is not ABSENT:
                    views[part].append({"label": label, "key": name, "value": view})
        shown = {label: drafts[key].merged for key, label in labels.items()}
        merged = {label: view for label, view in shown.items() if view is not ABSENT}

        def finish(answer: Any) -> Any:
            pairs = []
            for key, ((_, name, entry), *others) in found.items():
                if others:
                    entry = drafts[key].finish(getattr(answer, labels.get(key, ""), ABSENT))
                pairs.append((name, entry))
            return type(values[0])(entry for _, entry in pairs) if self.key else dict(pairs)

        question = form("ByLabel", tuple((labels[key], question) for key, question in asked))
        return Draft(finish, [view or ABSENT for view in views], merged or ABSENT, question)

    def guess(self, items: int) -> int:
        return min(items, 4) * self.entry.guess(items)

    def _entries(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [(getattr(e, self.key), e) for e in value] if self.key else value.items()
