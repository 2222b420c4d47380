"""agent-turn themes."""

import json
from pathlib import Path
from typing import Annotated

from agent_turn import InputError, Run, UsageError
from agent_turn._display.format import counted
from combinators import recipes
from combinators.cli._failure import placed
from combinators.cli._flags import flag
from combinators.cli._input import EachOption, Files, Reader
from combinators.cli._models import MergeFlag
from combinators.cli._runner import GroupingRunner
from combinators.cli._terminal import show, show_entry
from combinators.cli._theme_check import Checked, as_data, checked, show_check

EXAMPLES = 2
SAMPLE = 300


def themes(
    files: Files,
    *,
    by: Annotated[
        str | None,
        flag(
            None,
            "--by TEXT",
            'What the themes should be about, as in "the cause of the complaint". With --start, '
            "it is taken from the earlier run.",
        ),
    ] = None,
    most: Annotated[
        int,
        flag(
            None,
            "--max N",
            'The most themes to name, not counting "other" or the themes of --start.',
            min=1,
        ),
    ] = 30,
    start: Annotated[
        Path | None,
        flag(
            None,
            "--start FILE",
            "Continue from a file that holds the --json output of an earlier run. Its themes "
            "keep their names, and the model reads only the items that are new.",
        ),
    ] = None,
    check: Annotated[
        str | None,
        flag(
            None,
            "--check MODEL",
            "Have this model assign a random sample of the items again, one in each request and "
            "without seeing their first themes. That gives a 95% interval for what it would "
            "count in each theme, which is right only as far as that model is. A check that "
            "fails is named, and widens the intervals.",
        ),
    ] = None,
    sample: Annotated[
        int | None,
        flag(
            None,
            "--sample N",
            f"How many items --check reads. By default it reads {SAMPLE}.",
            min=1,
        ),
    ] = None,
    each: EachOption = None,
    reader: Reader,
    runner: GroupingRunner,
    merge: MergeFlag,
) -> None:
    """Group lines, rows or files into themes, and count them.

    The model names the themes and gives each item one, and code does the counting. With --json, a
    theme's "ids" are positions, from 0, in the list that `agent-turn read --items --json` prints,
    and the result of --check is under "check".

    \b
    agent-turn themes tickets.csv --column text --by "the cause"
    """
    merge_model = merge.chosen(runner)
    if sample and check is None:
        raise UsageError("--sample is the size of a check. Pass --check MODEL too.")
    earlier = _saved(start) if start else None
    about = by or (earlier.by if earlier else None)
    items = reader.items(files, runner, each)

    def for_people(found: recipes.Themes) -> None:
        show(f"{counted(found.total, 'item')} in {counted(len(found.themes), 'theme')}")
        width = len(f"{found.total:,}")
        for theme in found.themes:
            figures = f"{theme.count:>{width},} {theme.count / found.total:>6.1%}  "
            examples = [items[index] for index in theme.ids[:EXAMPLES]]
            show()
            show_entry(figures, theme.name, bold=True)
            quoted = (f'"{item.preview(120)}" ({item.place})' for item in examples)
            show_entry(" " * len(figures), theme.description, *quoted)

    values = [item.value for item in items]

    def job() -> Run[recipes.Themes]:
        return recipes.themes(values, most, by=by, start=earlier, merge_model=merge_model)

    def with_intervals(found: Checked) -> None:
        for_people(found.themes)
        show_check(found, items)

    with placed([item.place for item in items]):
        if check is None:
            runner.run(job, for_people)
        else:
            model, size = runner.named(check), sample or SAMPLE
            runner.run(
                lambda: checked(job(), values, most, about, model, size), with_intervals, as_data
            )


def _saved(path: Path) -> recipes.Themes:
    try:
        return recipes.Themes.model_validate(json.loads(path.read_bytes()))
    except ValueError:
        raise InputError(f"{path} does not hold what `themes --json` printed.") from None
