"""An extractor's side of a batch: looking one item up, and asking about several."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agent_turn import Run, TurnOptions, UsageError
from agent_turn._threads import in_thread
from agent_turn._turn.batch import Answer, Member, Room
from agent_turn.extend import resolve_model
from combinators._engine.steps import Found, Miss
from combinators._typed.questions import Ask


@dataclass(frozen=True)
class Reading:
    """What an extractor asks of one item."""

    ask: Ask[Any]
    kind: Hashable
    """Equal for items whose questions differ at most in how many sentences they may cite."""
    sentences: int


class ExtractorBatcher:
    """The `Batcher` of an extractor, for one run or one plan."""

    def __init__(self, read: Callable[[Any], Reading], size: int, options: TurnOptions) -> None:
        self.size, self._read, self._options = size, read, options
        self._room: Room | None = None

    async def prepare(self) -> None:
        with suppress(UsageError):  # No model is needed if code supplies every field.
            await in_thread(self._measure_room)

    def look_up(self, item: Any) -> Found | Miss:
        reading = self._read(item)
        if (member := reading.ask.member()) is None:
            return Found(reading.ask.unasked(), is_cached=False)
        if found := member.recall():
            return Found(found[0], is_cached=True)
        return Miss(member, reading.kind, member.share(self._measure_room()), reading.sentences)

    def together(self, misses: Sequence[Miss]) -> Run[list[Answer]]:
        members: list[Member[Any]] = [miss.member for miss in misses]
        return max(misses, key=lambda miss: miss.width).member.together(members)

    def _measure_room(self) -> Room:
        if not self._room:
            model = resolve_model(self._options.get("model"))
            self._room = Room.of(model, self._options.get("max_output_tokens"))
        return self._room
