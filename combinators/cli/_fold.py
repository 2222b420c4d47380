"""agent-turn fold."""

from typing import Annotated, Any, Literal

import typer
from pydantic import BaseModel

import combinators
from agent_turn import Run, UsageError
from combinators._crossing.user_code import load
from combinators.cli._failure import placed
from combinators.cli._flags import flag
from combinators.cli._input import EachOption, Files, Reader
from combinators.cli._runner import FoldRunner
from combinators.cli._terminal import exact_data, is_shown_intact, show

CombinerName = Annotated[
    str,
    typer.Argument(
        metavar="COMBINER",
        help="FILE.py:NAME of a Pydantic model, a combiner, or a function of two values.",
    ),
]


def fold(
    combiner: CombinerName,
    files: Files,
    *,
    leaf: Annotated[
        str | None,
        flag(
            None,
            "--leaf FILE.py:NAME",
            "Turns each item into a part: a function, an extractor, or a Pydantic model for the "
            "model to fill in. Without it, the items are the parts.",
        ),
    ] = None,
    fan_in: Annotated[int | None, flag(None, "--fan-in N", "Parts in one merge.")] = None,
    shape: Annotated[
        Literal["stable", "balanced", "left"],
        flag(None, "--shape NAME", "The tree: stable, balanced or left."),
    ] = "stable",
    audit: Annotated[
        float, flag(None, "--audit SHARE", "Regroup this share of merges, to measure drift.")
    ] = 0.0,
    each: EachOption = None,
    reader: Reader,
    runner: FoldRunner,
) -> None:
    """Merge items into one value with a combiner of your own."""
    items, merge = reader.items(files, each), load(combiner)
    step: Any = None if leaf is None else load(leaf)
    if _is_model(step):
        step = combinators.extractor(step)
    if leaf is None and _is_model(merge) and isinstance(items[0].value, str):
        raise UsageError(
            f"{items[0].place} is text, not a {merge.__name__}. To have the model read each item "
            f"into one, pass --leaf {combiner}."
        )

    def job() -> Run[Any]:
        values = [item.value for item in items]
        return combinators.fold(
            values, merge, leaf=step, fan_in=fan_in, shape=shape, audit=audit, keep=runner.content
        )

    with placed([item.place for item in items]):
        runner.run(job, _show_value)


def _is_model(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseModel)


def _show_value(value: object) -> None:
    """A text as it is, unless printing would change it. Anything else as YAML."""
    from combinators.cli._yaml import write_yaml

    data = exact_data(value)
    is_text = isinstance(data, str) and is_shown_intact(data)
    show(str(data).removesuffix("\n") if is_text else write_yaml(data))
