"""Working on a random sample of the user's items, while errors still name the user's numbers."""

import random
import re
from collections.abc import Sequence
from typing import Any

from agent_turn import Run


def shuffled(count: int, seed: int) -> list[int]:
    """The numbers of `count` items. A larger sample from its start contains each smaller one."""
    numbers = list(range(count))
    random.Random(seed).shuffle(numbers)
    return numbers


async def answers(
    run: Run[list[Any]], numbers: Sequence[int]
) -> tuple[dict[int, Any], dict[int, Exception]]:
    """The values and the errors of a `pmap` over the items that have these `numbers`."""
    try:
        result = await run.result()
    except Exception as error:
        _renumber(error, numbers)
        raise
    values = result.value if result.missing else await run  # This raises if it was cancelled.
    failed = {numbers[place]: _renumber(error, numbers) for place, error in result.missing.items()}
    found = {n: value for n, value in zip(numbers, values or (), strict=True) if n not in failed}
    if failed and not found:
        first = failed[min(failed)]
        first.add_note(f"All {len(failed):,} sampled items failed.")
        raise first
    return found, dict(sorted(failed.items()))


def _renumber(error: Exception, numbers: Sequence[int]) -> Exception:
    """The last such note is the `pmap`'s own. Any before it are from runs inside the function."""
    notes: list[str] = getattr(error, "__notes__", [])
    for at in reversed(range(len(notes))):
        if found := re.fullmatch(r"While working on item (\d+)\.", notes[at]):
            notes[at] = f"While checking item {numbers[int(found[1])]}."
            break
    return error
