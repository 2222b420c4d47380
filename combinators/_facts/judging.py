"""A judge, usually a turn, in place of the test by shared words."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from agent_turn import UsageError
from agent_turn.extend import concurrency
from combinators._facts.lineage import Comparison
from combinators._facts.matching import Sentences

Judge: TypeAlias = Callable[[dict[str, str]], Awaitable[bool] | bool]
"""Takes `{"text": ..., "fact": ...}`, and says whether the text carries the fact."""


@dataclass(frozen=True)
class ByJudge:
    """A `FactTest`. A fact that stands in the text word for word needs no judge."""

    judge: Judge

    async def __call__(self, comparisons: Sequence[Comparison]) -> list[dict[str, str]]:
        found: list[dict[str, str]] = [{} for _ in comparisons]
        doubtful = []
        for carried, (facts, sentences) in zip(found, comparisons, strict=True):
            text, whole = Sentences(sentences), " ".join(dict.fromkeys(sentences))
            for fact in dict.fromkeys(facts) if sentences else ():
                if fact in text:
                    carried[fact] = fact
                else:
                    doubtful.append((carried, fact, whole, text.nearest(fact) or sentences[0]))
        queue = iter(doubtful)

        async def work() -> None:
            for carried, fact, whole, nearest in queue:
                if await self._verdict(whole, fact):
                    carried[fact] = nearest

        workers = [asyncio.create_task(work()) for _ in range(min(concurrency(), len(doubtful)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        # In the facts' order, whichever verdict came first.
        return [
            {fact: carried[fact] for fact in facts if fact in carried}
            for carried, (facts, _) in zip(found, comparisons, strict=True)
        ]

    async def _verdict(self, text: str, fact: str) -> bool:
        verdict: object = self.judge({"text": text, "fact": fact})
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if not isinstance(verdict, bool):
            raise UsageError(
                f"judge must give True or False, not {type(verdict).__name__}. For a model, use "
                'Turn(dict[str, str], bool, instructions="Does the text state the fact?").'
            )
        return verdict
