"""agent-turn laws."""

from typing import Annotated, Any

import typer

from combinators._crossing.user_code import load
from combinators.cli._failure import placed
from combinators.cli._flags import flag
from combinators.cli._fold import CombinerName
from combinators.cli._input import EachOption, Reader
from combinators.cli._runner import Runner
from combinators.cli._samples import read_samples
from combinators.cli._terminal import show
from combinators.laws import LawReport, check_laws

NOT_ALL_HOLD = 3


def laws(
    combiner: CombinerName,
    samples: Annotated[
        str,
        typer.Argument(
            metavar="SAMPLES",
            help="A file of parts, or FILE.py:NAME for a list, a Hypothesis strategy, or a "
            "function that returns one.",
        ),
    ],
    *,
    law: Annotated[
        list[str] | None,
        flag(
            None,
            "--law NAME",
            "associative, retains, commutative, idempotent or identity. Repeatable. By default, "
            "the first two.",
        ),
    ] = None,
    empty: Annotated[
        str | None, flag(None, "--empty FILE.py:NAME", "The value that identity tests.")
    ] = None,
    max_calls: Annotated[int, flag(None, "--max-calls N", "The most merges in all.")] = 400,
    tolerance: Annotated[
        float | None, flag(None, "--tolerance DRIFT", "How far drift may exceed noise.")
    ] = None,
    min_retention: Annotated[
        float, flag(None, "--min-retention SHARE", "More than this share of facts must survive.")
    ] = 0.5,
    seed: Annotated[int, flag(None, "--seed N", "Chooses the trials.")] = 0,
    each: EachOption = None,
    reader: Reader,
    runner: Runner,
) -> None:
    """Test a combiner of your own. Exits with 3 unless all its laws hold."""
    merge = load(combiner)
    parts, places = read_samples(samples, each, reader, runner)
    options: dict[str, Any] = {"max_calls": max_calls, "tolerance": tolerance, "seed": seed}
    options["min_retention"] = min_retention
    if law:
        options["laws"] = law
    if empty:
        options["empty"] = load(empty)
    with placed(places):
        report = runner.run(lambda: check_laws(merge, parts, **options), _show, _as_data)
    if not report.holds:
        raise typer.Exit(NOT_ALL_HOLD)


def _show(report: LawReport) -> None:
    for line in str(report).splitlines():
        show(line, bold=line.partition(":")[0] in list(report))


def _as_data(report: LawReport) -> object:
    return {"holds": report.holds, **vars(report)}
