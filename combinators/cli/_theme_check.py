"""themes --check: a second model places a sample of the items, which gives intervals."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from agent_turn import Model, Plan, Run, Turn, workflow
from agent_turn._display.format import counted
from agent_turn.extend import resolve_model
from combinators.cli._input import InputItem
from combinators.cli._terminal import note, show, wrap
from combinators.documents._reading.options import some
from combinators.laws import Counts, estimate_counts
from combinators.recipes import Themes
from combinators.recipes._themes import OTHER, OTHER_DESCRIPTION


class Checked(NamedTuple):
    themes: Themes
    counts: Counts
    model: str


def checked(
    finding: Run[Themes],
    items: Sequence[object],
    most: int,
    by: str | None,
    model: Model | str,
    sample: int,
) -> Run[Checked]:
    name = resolve_model(model).name

    def estimate(offered: dict[str, str], labels: Sequence[str]) -> Run[Counts]:
        menu = offered | {OTHER: OTHER_DESCRIPTION}
        # The check never sees the theme that an item was given, which would sway it.
        about = f" The themes are about this: {by}" if by else ""
        themes: Any = Literal[*menu]
        told = f'Give the item the one theme that fits it best, or "other" if none fits.{about}'
        place = Turn(object, themes, instructions=told, model=model, name="check theme")
        question = "Which theme fits the item best?"
        asked = [{"themes": menu, "item": item, "question": question} for item in items]
        return estimate_counts(asked, labels, truth=place, sample=sample, on_error="skip")

    async def run() -> Checked:
        found = await finding
        given = {number: theme.name for theme in found.themes for number in theme.ids}
        offered = {theme.name: theme.description for theme in found.themes}
        counts = await estimate(offered, [given[n] for n in range(len(items))])
        return Checked(found, counts, name)

    def plan() -> Plan:
        typical = {f"theme number {n}": "x" * 80 for n in range(min(most, len(items)))}
        checks = estimate(typical, [OTHER] * len(items))
        guessed = Plan(unknown=("The checks are counted as if none were in the cache.",))
        return finding.plan().then(checks.plan() + guessed)

    return workflow("themes and their check", run, plan=plan)


def show_check(found: Checked, items: Sequence[InputItem]) -> None:
    show()
    show(f"Checked by {found.model}", bold=True)
    show(str(found.counts))
    show(
        wrap(
            f"The intervals are of what {found.model} would count with these themes, so they are "
            "right only as far as that model is."
        )
    )
    if failed := [items[number].place for number in found.counts.failed]:
        note(f"The check failed on {counted(len(failed), 'item')}: {some(failed)}.")


def as_data(found: Checked) -> object:
    counts = found.counts
    check = {
        "model": found.model,
        "checked": len(counts.checks),
        "agreement": counts.agreement,
        "failed": list(counts.failed),
        "counts": {name: vars(one) for name, one in counts.items()},
    }
    return {**found.themes.model_dump(), "check": check}
