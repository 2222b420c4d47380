"""What every way of reading goes through, whatever the format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agent_turn import InputError, UsageError
from agent_turn._display.format import counted
from combinators.documents._reading import formats
from combinators.documents._reading.content import Content
from combinators.documents._reading.files import File
from combinators.documents._reading.notes import Notify, some
from combinators.documents._reading.options import Reading

_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/]{100,}=*")
"""The bytes of a `data:` address, which is how an editor pastes a picture into Markdown."""


def read(paths: Sequence[Path], how: Reading) -> list[tuple[File, Content]]:
    """What each file holds. A bad file in a folder is skipped and noted, and a named one raises."""
    found = formats.read(paths, how)
    if how.columns and all(content.kind != "rows" for _, content in found):
        option = "--column" if how.has_flags else "columns="
        raise UsageError(f"{option} needs a table. {_name_the_format(how)}")
    for _, content in found:
        if scanned := [str(page.number) for page in content.segments if page.by_model]:
            how.note(f"{content.name}: a model read p. {some(scanned)}, and may have misread.")
    return [(file, _without_embedded(content, how.note)) for file, content in found]


def read_texts(paths: Sequence[Path], how: Reading, *, rows_apart: bool) -> list[Content]:
    """One text for each file or, with `rows_apart`, for each row of a table."""
    contents = [content for _, content in read(paths, how)]
    for content in contents:
        if content.kind == "pages" and (lines := content.joined.left_out):
            how.note(
                f"{content.name}: skipped running headers and page numbers inside sentences: "
                f"{some([repr(line) for line in dict.fromkeys(lines)], 3)}."
            )
    return [one for whole in contents for one in whole.rows_apart()] if rows_apart else contents


def read_tables(paths: Sequence[Path], how: Reading) -> list[Content]:
    """Only the tables. Any other file is skipped and noted in a folder, and raises if named."""
    found = read(paths, how)
    tables = [content for _, content in found if content.kind == "rows"]
    others = [file for file, content in found if content.kind != "rows"]
    for file in others:
        if not (file.in_folder and tables):
            raise InputError(f"{file.name} is not a table. {_name_the_format(how)}")
    if others:
        how.note(f"Skipped (not a table): {some([file.name for file in others], 20)}.")
    return tables


def _name_the_format(how: Reading) -> str:
    return f"Pass {how.option('format', 'csv')} or {how.option('format', 'jsonl')}."


def _without_embedded(content: Content, note: Notify) -> Content:
    if content.kind != "text":
        return content
    [whole] = content.segments
    text, number = _EMBEDDED.subn("", whole.text)
    if number:
        note(f"{content.name}: skipped {counted(number, 'embedded file')} in base64.")
    return replace(content, segments=[replace(whole, value=text)])
