"""agent-turn laws."""

from typing import Annotated, Any

import typer

from combinators._crossing.user_code import load
from combinators.cli._failure import placed
from combinators.cli._flags import flag
from combinators.cli._fold import CombinerName
from combinators.cli._input import EachOption, Reader, read_samples
from combinators.cli._runner import GroupingRunner
from combinators.cli._terminal import show
from combinators.laws import LawReport, check_laws

NOT_ALL_HOLD = 3


def laws(
    combiner: CombinerName,
    samples: Annotated[
        str,
        typer.Argument(
            metavar="SAMPLES",
            help="The parts to merge. Give a file of them, or FILE.py:NAME of a list, a "
            "Hypothesis strategy, or a function that returns either.",
        ),
    ],
    *,
    law: Annotated[
        list[str] | None,
        flag(
            None,
            "--law NAME",
            "A law to test: associative (the grouping does not matter), retains (a merge keeps "
            "the facts of its parts), commutative (the order does not matter), idempotent "
            "(merging a part with itself changes nothing) or identity (merging with --empty "
            "changes nothing). Repeat it for several. By default the first two are tested.",
        ),
    ] = None,
    empty: Annotated[
        str | None,
        flag(
            None,
            "--empty FILE.py:NAME",
            "The value that should change nothing in a merge. The identity law needs it.",
        ),
    ] = None,
    max_calls: Annotated[
        int, flag(None, "--max-calls N", "The most merges that all the laws together may make.")
    ] = 400,
    tolerance: Annotated[
        float | None,
        flag(
            None,
            "--tolerance DRIFT",
            "How much more the two sides of a law may differ (drift) than two runs of the same "
            "merges do (noise). By default it is 0.02, or 0.15 for prose, and only a rounding "
            "error if runs agree exactly.",
        ),
    ] = None,
    min_retention: Annotated[
        float,
        flag(
            None,
            "--min-retention SHARE",
            "The retains law is violated unless more than this share of the facts survives a "
            "merge.",
        ),
    ] = 0.5,
    seed: Annotated[int, flag(None, "--seed N", "Decides which samples are drawn.")] = 0,
    each: EachOption = None,
    reader: Reader,
    runner: GroupingRunner,
) -> None:
    """Test whether your own combiner can be trusted in a fold.

    It merges samples in different ways, and prints a verdict on each law. The exit status is 3 if
    any law is violated or inconclusive.

    \b
    agent-turn laws jobs.py:Report parts.jsonl --law associative
    """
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
