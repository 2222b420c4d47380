"""How well does a model rank? Prints nDCG@10, requests and cost on passages graded by people.

The file is JSON Lines: {"query": "...", "candidates": [{"text": "...", "grade": 2}, ...]}.
"""

import argparse
import asyncio
import json
import math
import random
import statistics
import sys
from pathlib import Path

from agent_turn import AgentTurnError, LiteLLM, scope, workflow
from combinators import pmap
from combinators.recipes import Document, search, sort

CUT = 10


def ndcg(grades, ideal):
    """The gain is the grade. `grades` are those of the ranking, and `ideal` of every candidate."""

    def gain(row):
        return sum(grade / math.log2(place + 2) for place, grade in enumerate(row[:CUT]))

    return gain(grades) / (gain(sorted(ideal, reverse=True)) or 1)


def load(path, args):
    """Candidates are shuffled, so that a model earns nothing by leaving them as they are."""
    rng, cases = random.Random(args.seed), []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            case = json.loads(line)
            graded = [(c["text"][: args.characters], float(c["grade"])) for c in case["candidates"]]
            cases.append((case["query"], rng.sample(graded, len(graded))))
        except (ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path}, line {number}: {error!r}.\n{__doc__.splitlines()[-1]}")
    return cases[: args.queries] or sys.exit(f"{path} holds no queries.")


async def by_sort(query, texts, args):
    by = f"how well the passage answers the query {query!r}"
    return await sort(texts, by, window=args.window, seed=args.seed)


async def by_search(query, texts, args):
    documents = [Document(text=text, source=str(n)) for n, text in enumerate(texts)]
    matches = await search(documents, query, CUT, passage_size=max(map(len, texts), default=1))
    return [texts[int(match.source)] for match in matches]


async def measure(cases, args):
    async def score(case):
        query, graded = case
        recipe = by_sort if args.recipe == "sort" else by_search
        ranked = await recipe(query, [text for text, _ in graded], args)
        left, grades = list(graded), []
        for text in ranked:  # Two candidates can have one text and different grades.
            grades.append(left.pop([other for other, _ in left].index(text))[1])
        return ndcg(grades, [grade for _, grade in graded])

    return await workflow("ranking", lambda: pmap(cases, score)).result()


def chance(graded):
    """The expected nDCG of a random order."""
    grades = [grade for _, grade in graded]
    return ndcg([statistics.fmean(grades or [0])] * len(grades), grades)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", help="a litellm name or local/REPO; default $AGENT_TURN_MODEL")
    parser.add_argument("--api-base", help="the server of --model")
    parser.add_argument("--recipe", choices=["sort", "search"], default="sort")
    parser.add_argument("--queries", type=int, help="use only the first so many")
    parser.add_argument("--characters", type=int, help="cut each passage to so many")
    parser.add_argument("--window", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--max-cost", type=float, help="in US dollars")
    parser.add_argument("--cache", help="a file of replies, from which a rerun resumes")
    args = parser.parse_args()
    if args.api_base and not args.model:
        parser.error("--api-base needs --model")
    try:
        cases = load(args.file, args)
        model = LiteLLM(args.model, api_base=args.api_base) if args.api_base else args.model
        limits = {"concurrency": args.concurrency, "max_cost": args.max_cost}
        with scope(model=model, cache=args.cache, **limits):
            result = asyncio.run(measure(cases, args))
    except (AgentTurnError, OSError, UnicodeError) as error:
        sys.exit(str(error))
    scores, usage = result.value, result.telemetry.usage
    error = f" ± {statistics.stdev(scores) / len(scores) ** 0.5:.3f}" if len(scores) > 1 else ""
    print(f"queries   {len(scores)}")
    print(f"nDCG@10   {statistics.fmean(scores):.3f}{error}")
    print(f"by chance {statistics.fmean(chance(graded) for _, graded in cases):.3f}")
    print(f"requests  {usage.requests}, and {result.telemetry.cache_hits} from the cache")
    print(f"tokens    {usage.input_tokens} in, {usage.output_tokens} out")
    print(f"cost      {'unknown' if usage.cost is None else f'${usage.cost:.4f}'}")


if __name__ == "__main__":
    main()
