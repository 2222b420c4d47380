"""Is everything conserved when a fake model answers at random within the schema, at what cost?

Usage: python benchmarks/tickets.py FILE.csv, with the columns text and category.
"""

import json
import runpy
import sys
from collections import Counter
from pathlib import Path

from agent_turn import scope
from agent_turn.testing import RandomModel
from combinators import fold

example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "04_tickets.py"))


def characters(requests):
    """All that the requests send: their messages, and their schemas as JSON."""
    return sum(
        request.characters() + sum(len(json.dumps(vars(tool))) for tool in request.tools)
        for request in requests
    )


def measure(tickets):
    model = RandomModel()
    with scope(model=model):
        run = fold(tickets, example["Report"], leaf=example["read"], fan_in=25)
    plan = run.plan()
    report, seen = run.wait(), run.snapshot()
    ids = sorted(id for theme in report.themes for id in theme.ids)
    text = sum(len(ticket.text) for ticket in tickets)
    return {
        "tickets": len(tickets),
        "total exact": report.total == len(tickets),
        "category counts exact": report.by_category == Counter(t.category for t in tickets),
        "each id in one theme": ids == [ticket.id for ticket in tickets],
        "theme counts exact": all(theme.count == len(theme.ids) for theme in report.themes),
        "requests, planned": plan.requests,
        "requests, made": seen.usage.requests,
        "of those, to word groups": sum("groups" in request.input for request in model.requests),
        "characters for each of text": round(characters(model.requests) / text, 2),
        "depth, planned": plan.depth,
        "depth, reached": seen.depth,
        "longest prompt, characters": max(request.characters() for request in model.requests),
    }


if __name__ == "__main__":
    tickets = example["load"](sys.argv[1])
    # A prompt is bounded by fan_in times the max of Group, however many ids lie under it.
    columns = [measure(tickets[:size]) for size in (512, 4096, None)]
    for name in columns[0]:
        print(f"{name:28}", *(f"{column[name]!s:>8}" for column in columns))
