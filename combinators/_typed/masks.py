"""Fields that pass through the user's serializers, where only a part's dump tells what is shown."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from agent_turn import UsageError
from combinators._engine.steps import ABSENT
from combinators._fields.dumps import own_dump, still_says, words
from combinators._fields.views import LEFT_OUT, View, Writer, written
from combinators._typed.drafts import Draft
from combinators._typed.mergers import Deferred, Free, Merger, Ruled, shortened


@dataclass(frozen=True)
class Serialized:
    """One such field of a class."""

    name: str
    merger: Merger | None
    """None for a Count."""
    bare: Writer
    """Writes the field without the serializers that stand on it."""

    @property
    def _is_needed(self) -> bool:
        """Whether the model must see the field, to merge it or to group what it holds."""
        merger = self.merger
        return bool(
            merger and not isinstance(merger, Deferred) and (merger.asks or merger.finishes)
        )

    def view(self, view: Any, value: BaseModel, dump: Mapping[str, Any], most: int | None) -> Any:
        """`view` of this field, with no more in it than the value's dump shows."""
        if not isinstance(self.merger, Free | Ruled | None):
            return view if self.is_whole(value, dump) else ABSENT
        return ABSENT if dump[self.name] is LEFT_OUT else shortened(dump[self.name], most)

    def require_visible(self, part: BaseModel, dump: Mapping[str, Any]) -> None:
        if self._is_needed and not self.is_whole(part, dump):
            raise UsageError(
                f"The model must see {type(part).__name__}.{self.name} to merge it, but a part's "
                "dump leaves some of it out. Give it a rule such as First or Distinct, or remove "
                "what hides it."
            )

    def is_whole(self, part: BaseModel, dump: Mapping[str, Any]) -> bool:
        if isinstance(self.merger, Free):
            return still_says(dump[self.name], part, self.name)
        value = getattr(part, self.name)
        return not value or words(self.bare(value)) <= words(dump[self.name])

    def shown(self, draft: Draft, parts: Sequence[BaseModel], dump: Callable[[int], Any]) -> Draft:
        """The draft, with no more in its views than the parts' dumps show."""
        name, places = self.name, range(len(parts))
        if self.merger and self.merger.asks:
            for index in places:
                self.require_visible(parts[index], dump(index))

        def if_whole(view: Any) -> Any:
            is_whole = all(self.is_whole(parts[index], dump(index)) for index in places)
            return written(view) if is_whole else LEFT_OUT

        def as_merged(value: Any) -> Any:
            """A serializer may go by the other fields, so every part must write it alike."""
            first, *others = (own_dump(p.model_copy(update={name: value}))[name] for p in parts)
            return first if all(other == first for other in others) else LEFT_OUT

        if isinstance(self.merger, Free | Ruled | None):
            views = [View(lambda index: dump(index)[name], index) for index in places]
            merged = View(lambda draft: as_merged(draft.finish(ABSENT)), draft)
        elif self.merger.asks:
            return draft
        else:
            views = [View(if_whole, view) for view in draft.views]
            merged = View(if_whole, draft.merged)
        kept = [old if old is ABSENT else new for old, new in zip(draft.views, views, strict=True)]
        return replace(draft, views=kept, merged=ABSENT if draft.merged is ABSENT else merged)


def as_dumped(
    fields: Sequence[Serialized], drafts: Mapping[str, Draft], parts: Sequence[BaseModel]
) -> dict[str, Draft]:
    """The drafts of those of `fields` that have one, each showing what the parts' dumps show."""
    dump = functools.cache(lambda index: own_dump(parts[index]))
    return {f.name: f.shown(drafts[f.name], parts, dump) for f in fields if f.name in drafts}
