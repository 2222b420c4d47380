"""Merging dicts, and lists under ByKey."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from combinators._steps import ABSENT
from combinators._typed.exact import identity
from combinators._typed.mergers import Draft, Merger, draft_present, ruled_entries, unless_none
from combinators._typed.questions import form


@dataclass(frozen=True)
class Keyed:
    """A dict, or a list of models with a `key` field. Only entries with equal keys merge."""

    entry: Merger
    key: str | None
    shown: bool
    """Whether the model sees it whole, where it writes no part of it."""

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
            return self._like(values[0], pairs)

        if self.shown and not self.asks:
            return Draft(finish, values, finish(ABSENT))
        question = form("ByLabel", tuple((labels[key], question) for key, question in asked))
        return Draft(finish, [view or ABSENT for view in views], merged or ABSENT, question)

    def tidy(self, value: Any) -> Any:
        pairs = [(key, unless_none(self.entry.tidy, entry)) for key, entry in self._entries(value)]
        tidied = self._like(value, pairs)
        return self.draft([tidied]).finish(ABSENT) if self.key and not self.asks else tidied

    def ruled(self, value: Any) -> object:
        if self.key:
            return ruled_entries(self.entry, value)
        return {key: unless_none(self.entry.ruled, entry) for key, entry in value.items()}

    def guess(self, items: int) -> int:
        return min(items, 4) * self.entry.guess(items)

    def _like(self, model: Any, pairs: list[tuple[Any, Any]]) -> Any:
        if self.key:
            return type(model)(entry for _, entry in pairs)
        return Counter(dict(pairs)) if isinstance(model, Counter) else dict(pairs)

    def _entries(self, value: Any) -> Iterable[tuple[Any, Any]]:
        return [(getattr(e, self.key), e) for e in value] if self.key else value.items()
