"""agent-turn read."""

from typing import Annotated

from combinators.cli._flags import flag
from combinators.cli._input import EachOption, Files, Reader
from combinators.cli._runner import Runner
from combinators.cli._terminal import show, show_entry, show_json


def read(
    files: Files,
    *,
    items: Annotated[
        bool, flag(None, "--items", "Show the items that sort, themes, fold and laws get.")
    ] = False,
    json: Annotated[bool, flag(None, "--json", "Print JSON.")] = False,
    each: EachOption = None,
    reader: Reader,
) -> None:
    """Show the input as the other commands see it. Only --ocr needs a model."""
    if items or each:
        found = reader.items(files, Runner(), each)
        if json:
            show_json([item.value for item in found])
            return
        for item in found:
            show_entry("- ", item.text, f"({item.place})")
        return
    documents = [content.document for content in reader.contents(files, Runner())]
    if json:
        show_json(documents)
        return
    for document in documents:
        show(f"==> {document.source} <==", bold=True)
        show(document.text.rstrip())
