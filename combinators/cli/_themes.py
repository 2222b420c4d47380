"""agent-turn themes."""

from typing import Annotated

from combinators import recipes
from combinators.cli._flags import flag
from combinators.cli._input import EachOption, Files, Reader
from combinators.cli._runner import Runner
from combinators.cli._terminal import show, show_entry
from combinators.documents._reading import count

EXAMPLES = 2


def themes(
    files: Files,
    *,
    by: Annotated[
        str | None, flag(None, "--by TEXT", 'What themes are about, as in "the cause".')
    ] = None,
    most: Annotated[int, flag(None, "--max N", 'The most themes, besides "other".', min=1)] = 30,
    each: EachOption = None,
    reader: Reader,
    runner: Runner,
) -> None:
    """Group lines, rows or files into themes, with exact counts."""
    items = reader.items(files, each)

    def for_people(found: recipes.Themes) -> None:
        show(f"{count(found.total, 'item')} in {count(len(found.themes), 'theme')}")
        width = len(f"{found.total:,}")
        for theme in found.themes:
            figures = f"{theme.count:>{width},} {theme.count / found.total:>6.1%}  "
            examples = [items[index] for index in theme.ids[:EXAMPLES]]
            show()
            show_entry(figures, theme.name, bold=True)
            quoted = (f'"{item.preview(120)}" ({item.place})' for item in examples)
            show_entry(" " * len(figures), theme.description, *quoted)

    values = [item.value for item in items]
    runner.run(lambda: recipes.themes(values, most, by=by), for_people)
