"""agent-turn search."""

from typing import Annotated

from combinators import recipes
from combinators.cli._flags import flag
from combinators.cli._input import Files, Reader
from combinators.cli._models import MergeFlag
from combinators.cli._runner import Runner
from combinators.cli._terminal import note, show, show_entry
from combinators.documents._reading import cite


def search(
    files: Files,
    *,
    query: Annotated[str, flag(None, "--query TEXT", "What to look for.")],
    top: Annotated[int, flag(None, "--top N", "The most passages to show.", min=1)] = 5,
    reader: Reader,
    runner: Runner,
    merge: MergeFlag,
) -> None:
    """Read every passage, and quote those that best answer a query."""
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
