"""agent-turn summarize."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from combinators import recipes
from combinators.cli._files import MAX_MEGABYTES, read_documents
from combinators.cli._options import ApiBase, AsJson, Concurrency, Encoding, ModelName, execute
from combinators.cli._terminal import show, show_json
from combinators.recipes import Document, Point, Summary

WIDTH = 80


def summarize(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help=f"Text files, up to {MAX_MEGABYTES} MB in all."),
    ],
    quotes: Annotated[
        bool, typer.Option("--quotes", help="Use only the source's sentences. Suits small models.")
    ] = False,
    as_json: AsJson = False,
    encoding: Encoding = None,
    model: ModelName = "",
    api_base: ApiBase = None,
    concurrency: Concurrency = 16,
) -> None:
    """Summarize the files as one text, and say where each point comes from."""
    documents = read_documents(files, encoding)
    summary = execute(
        lambda: recipes.summarize(documents, quotes=quotes), model, api_base, concurrency
    )
    if as_json:
        show_json(summary)
    else:
        show("\n\n".join(_paragraphs(summary, {one.source: one for one in documents})))


def _paragraphs(summary: Summary, documents: Mapping[str, Document]) -> Iterator[str]:
    yield _wrap(summary.overview)
    for point in summary.points:
        yield f"{_wrap(point.text, '- ')}\n  ({_places(point, documents)})"


def _places(point: Point, documents: Mapping[str, Document]) -> str:
    """As in `a.txt:3, 17; b.txt:8`."""
    lines: dict[str, set[int]] = {}
    for span in point.spans:
        lines.setdefault(span.source, set()).add(documents[span.source].line(span))
    return "; ".join(f"{file}:{', '.join(map(str, sorted(lines[file])))}" for file in lines)


def _wrap(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        " ".join(text.split()),
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )
