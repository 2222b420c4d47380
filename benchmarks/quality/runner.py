"""Score the recipes on labelled data, each beside a baseline. See docs/quality.md."""

import argparse
import asyncio
import sys
from dataclasses import fields
from pathlib import Path

from agent_turn import AgentTurnError, LiteLLM, Local, OpenAIServer, UsageError, scope
from agent_turn.extend import resolve_model

from . import contradictions, questions, ranking, rows, summaries, summhay, themes
from .scoring import NO_MODEL, MissingData, Score, Setting, describe

TASKS = {
    "sort": ranking.score,
    "sort-alone": ranking.score_alone,
    "search": questions.score,
    "search-ranking": ranking.score_search,
    "summarize": summaries.score,
    "summhay": summhay.score,
    "research": contradictions.score,
    "themes": themes.score,
    "rows": rows.score,
}

HEADINGS = (
    *("Task", "Measure", "Method", "Score", "Cases"),
    *("Tokens in", "Tokens out", "Cost", "Best with no model"),
)


def main(arguments: list[str] | None = None) -> int:
    """The exit status is 1 if anything failed, or if a task that was asked for lacks its data."""
    args = parse(arguments)
    setting = Setting(**{field.name: getattr(args, field.name) for field in fields(Setting)})
    try:
        limits = {"concurrency": args.concurrency, "max_cost": args.max_cost}
        with scope(model=chosen_model(args), embedder=args.embedder, cache=args.cache, **limits):
            resolve_model(None)
            rows, missing, failures = asyncio.run(run(args.tasks or list(TASKS), setting))
    except (AgentTurnError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    if rows:
        print(table([HEADINGS, *rows]))
    for note in (*missing, *failures):
        print(note, file=sys.stderr)
    return 1 if failures or (missing and args.tasks) else 0


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    add = parser.add_argument
    add("--model", help="a litellm name or local/REPO; default $AGENT_TURN_MODEL")
    add(
        "--api-base",
        help="a server of OpenAI's protocol, on which --model is the name; no key is sent",
    )
    add("--mode", choices=["tools", "json_schema"], help="how the model gives its answer")
    add("--temperature", type=float, help="default: the model's own")
    add(
        "--embedder",
        help="for the recipes and the baselines; default: $AGENT_TURN_EMBEDDER, or else n-grams",
    )
    add("--data", type=Path, help="the folder with the data sets")
    add("--tasks", nargs="+", choices=list(TASKS), help="the tasks to run; default: all")
    add("--short", action="store_true", help="run only a few cases of each task")
    add("--seed", type=int, default=0, help="decides samples and shuffles; default: 0")
    add("--samples", type=count, help=f"how many samples themes takes; default: {themes.SAMPLES}")
    add("--queries", type=count, help=f"how many summhay takes; default: {summhay.QUERIES}")
    add("--documents", type=count, help="how many each query of summhay reads; default: all")
    add("--news", action="store_true", help="summhay takes only queries on news")
    add(
        "--styles",
        nargs="+",
        choices=Setting.styles,
        default=Setting.styles,
        help="how summhay has its summaries made; default: both",
    )
    add("--show", action="store_true", help="print each summary, on standard error")
    add(
        "--cache",
        default=".tools/quality.db",
        help="the file of replies, from which a rerun resumes; default: %(default)s",
    )
    add("--concurrency", type=int, help="the most requests in flight")
    add("--max-cost", type=float, help="the most that the whole run may cost, in US dollars")
    args = parser.parse_args(arguments)
    if not args.model and (args.api_base or args.mode or args.temperature is not None):
        parser.error("--api-base, --mode and --temperature need --model")
    if args.data and not args.data.is_dir():
        parser.error(f"--data must name a folder, and {args.data} is none")
    return args


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def chosen_model(args: argparse.Namespace) -> LiteLLM | Local | OpenAIServer | None:
    if not args.model:
        return None
    sampling = {} if args.temperature is None else {"temperature": args.temperature}
    if args.model.startswith("local/"):
        if args.api_base or args.mode:
            raise UsageError(
                "A local/ model runs in this process: leave out --api-base and --mode."
            )
        return Local(args.model.removeprefix("local/"), **sampling)
    if args.api_base:
        return OpenAIServer(args.model, base_url=args.api_base, mode=args.mode, **sampling)
    return LiteLLM(args.model, mode=args.mode, **sampling)


async def run(names: list[str], setting: Setting) -> tuple[list[tuple], list[str], list[str]]:
    """The table's rows, the tasks that lack data, and the tasks and cases that failed."""
    rows, missing, failures = [], [], []
    for name in names:
        print(f"Running {name}.", file=sys.stderr)
        try:
            scores = await TASKS[name](setting)
        except MissingData as error:
            missing.append(f"{name} {error}")
        except Exception as error:
            failures.append(f"{name} failed: {describe(error)}")
        else:
            rows += [(name, *cells(score), best_baseline(score, scores)) for score in scores]
            failures += [f"{name}, {one}" for score in scores for one in score.failures]
    return rows, missing, failures


def cells(score: Score) -> tuple[str, ...]:
    figure = f"{score.mean:.3f}" if score.values else "none"
    if score.standard_error is not None:
        figure += f" ± {score.standard_error:.3f}"
    cases = str(len(score.values))
    if score.failures:
        cases += f", and {len(score.failures)} failed"
    spent = ("", "", "")
    if usage := score.usage:
        cost = "unknown" if usage.cost is None else f"${usage.cost:.4f}"
        spent = (f"{usage.input_tokens:,}", f"{usage.output_tokens:,}", cost)
    return (score.measure, score.method, figure, cases, *spent)


def best_baseline(score: Score, scores: list[Score]) -> str:
    rivals = [
        one
        for one in scores
        if one.measure == score.measure and one.method in NO_MODEL and one.values
    ]
    if score.method in NO_MODEL or not rivals:
        return ""
    best = max(rivals, key=lambda one: one.mean)
    return f"{best.mean:.3f}, {best.method}"


def table(rows: list[tuple]) -> str:
    """Markdown that also lines up in a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
