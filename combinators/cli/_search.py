"""agent-turn search."""

from typing import Annotated

from combinators import recipes
from combinators.cli._flags import flag
from combinators.cli._input import Files, Reader
from combinators.cli._models import MergeFlag
from combinators.cli._runner import Runner
from combinators.cli._terminal import note, show, show_entry
from combinators.documents._reading.content import cite


def search(
    files: Files,
    *,
    query: Annotated[
        str, flag(None, "--query TEXT", "The question to answer, or the thing to look for.")
    ],
    top: Annotated[int, flag(None, "--top N", "The most passages to show.", min=1)] = 5,
    reader: Reader,
    runner: Runner,
    merge: MergeFlag,
) -> None:
    """Quote the passages that best answer a query.

    The model reads every passage, so the cost grows with the size of the files. Each row of a table
    is searched as a text of its own. With --json, a match's start and end count characters in the
    text that `agent-turn read --json` prints, or in the text of its row.

    \b
    agent-turn search --query "Who first used a lens?" lighthouses.txt
    """
    merge_model = merge.chosen(runner)
    contents = reader.contents(files, runner, rows_apart=True)

    def for_people(matches: list[recipes.Match]) -> None:
        if not matches:
            note("No passage answers the query.")
        for rank, match in enumerate(matches, 1):
            if rank > 1:
                show()
            bullet = f"{rank}. "
            show_entry(bullet, cite([match], contents), bold=True)
            show_entry(" " * len(bullet), match.quote, match.why and f"Why: {match.why}")

    documents = [content.document for content in contents]
    runner.run(lambda: recipes.search(documents, query, top, merge_model=merge_model), for_people)
