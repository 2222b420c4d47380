"""agent-turn read."""

from typing import Annotated

from combinators.cli._flags import flag
from combinators.cli._input import EachOption, Files, Reader
from combinators.cli._runner import MaxCost, Runner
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
    max_cost: MaxCost = None,
    prices: Annotated[
        list[str] | None,
        flag("Spending", "--prices IN,OUT", "Dollars for a million tokens of the --ocr model."),
    ] = None,
) -> None:
    """Show the input as the other commands see it. Only --ocr needs a model."""
    runner = Runner(model=reader.ocr or "", prices=prices, max_cost=max_cost)
    if items or each:
        found = reader.items(files, runner, each)
        if json:
            show_json([item.value for item in found])
        else:
            for item in found:
                show_entry("- ", item.text, f"({item.place})")
    else:
        documents = [content.document for content in reader.contents(files, runner)]
        if json:
            show_json([document.model_dump() for document in documents])
        else:
            for document in documents:
                show(f"==> {document.source} <==", bold=True)
                show(document.text.rstrip())
    runner.note_usage()
