"""agent-turn summarize."""

from typing import Annotated

from combinators import recipes
from combinators.cli._flags import flag
from combinators.cli._input import Files, Reader
from combinators.cli._models import MergeFlag
from combinators.cli._runner import FoldRunner
from combinators.cli._terminal import note, show, show_entry, wrap
from combinators.documents._reading.content import cite


def summarize(
    files: Files,
    *,
    focus: Annotated[
        str | None,
        flag(None, "--focus TEXT", "Summarize only what bears on this subject or question."),
    ] = None,
    quotes: Annotated[
        bool,
        flag(
            None,
            "--quotes",
            "Build the summary from the source's own sentences, so that the model only chooses "
            "among them. This suits a small model.",
        ),
    ] = False,
    reader: Reader,
    runner: FoldRunner,
    merge: MergeFlag,
) -> None:
    """Summarize files, and say where each point comes from.

    It prints an overview, and then the main points with the lines, pages or rows that they cite.
    It names up to eight files for a point, and eight places in each. --json gives them all, and
    there a span's start and end count characters in the text that `agent-turn read --json` prints.

    \b
    agent-turn summarize report.pdf notes/ --focus "risks to the schedule"
    """
    merge_model = merge.chosen(runner)
    contents = reader.contents(files, runner)

    def for_people(summary: recipes.Summary) -> None:
        show(wrap(summary.overview), bold=True)
        for point in summary.points:
            show()
            show_entry("- ", point.text, f"({cite(point.spans, contents)})")
        if summary.minor:
            note(f"Minor points set aside: {len(summary.minor):,}. --json lists them.")

    documents = [content.document for content in contents]
    runner.run(
        lambda: recipes.summarize(
            documents, focus=focus, quotes=quotes, keep=runner.content, merge_model=merge_model
        ),
        for_people,
    )
