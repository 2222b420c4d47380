"""agent-turn sort."""

from typing import Annotated

from agent_turn import Run
from combinators import recipes
from combinators.cli._flags import flag
from combinators.cli._input import EachOption, Files, Reader
from combinators.cli._models import MergeFlag
from combinators.cli._runner import Runner
from combinators.cli._terminal import show_entry


def sort(
    files: Files,
    *,
    by: Annotated[str, flag(None, "--by TEXT", 'What should come first, as in "most urgent".')],
    top: Annotated[
        int | None,
        flag(
            None,
            "--top N",
            "Find only the best N items, which takes fewer requests than sorting them all.",
            min=1,
        ),
    ] = None,
    window: Annotated[
        int,
        flag(
            None,
            "--window N",
            "The most items that the model ranks in one request. With 1 it scores each item "
            "alone, which suits a small model.",
            min=1,
        ),
    ] = 20,
    each: EachOption = None,
    reader: Reader,
    runner: Runner,
    merge: MergeFlag,
) -> None:
    """Put lines, rows or files in order, best first.

    The model ranks the items by the criterion that you give. Each is printed with its place in the
    input.

    \b
    agent-turn sort --by "most urgent" --top 10 tickets.csv --column text
    """
    merge_model = merge.chosen(runner)
    items = reader.items(files, runner, each)
    values = [item.value for item in items]

    def job() -> Run[list[object]]:
        if top is None:
            return recipes.sort(values, by, window=window, merge_model=merge_model)
        return recipes.top_k(values, top, by, window=window, merge_model=merge_model)

    def for_people(ranked: list[object]) -> None:
        # Equal values can be one object, which then stands for each of its items in turn.
        waiting: dict[int, list[int]] = {}
        for index in reversed(range(len(values))):
            waiting.setdefault(id(values[index]), []).append(index)
        width = len(str(len(ranked)))
        for rank, value in enumerate(ranked, 1):
            item = items[waiting[id(value)].pop()]
            show_entry(f"{rank:>{width}}. ", f"{item.preview()} ({item.place})")

    runner.run(job, for_people)
