"""Working on a random sample of the user's items, while errors still name the user's numbers."""

import random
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
    """The values and the errors of a `pmap_for` the items that have these `numbers`."""
    result = await run.result()
    values = result.value if result.missing else await run  # This raises if it was cancelled.
    failed = {numbers[place]: error for place, error in result.missing.items()}
    found = {n: value for n, value in zip(numbers, values or (), strict=True) if n not in failed}
    if failed and not found:
        first = failed[min(failed)]
        first.add_note(f"All {len(failed):,} sampled items failed.")
        raise first
    return found, dict(sorted(failed.items()))
