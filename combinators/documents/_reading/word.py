"""The text of a Word file, with its tracked changes accepted and its footnotes at the end.

Comments, pictures, charts, equations, page headers and footers, and the numbers that Word itself
puts before clauses and headings are skipped, with a note. Hidden text is left out without one.
"""

import io
import re
import zipfile
from typing import Any

from agent_turn import InputError
from combinators.documents._reading.archives import ZIP
from combinators.documents._reading.extras import library
from combinators.documents._reading.html import markdown
from combinators.documents._reading.notes import some
from combinators.documents._reading.options import Reading

MAX_MARKUP_MEGABYTES = 20
"""Of the XML in one file, which takes many times its size in memory once it is parsed."""

_STYLES = "p[style-name='Title'] => h1:fresh\nhighlight[color='hidden'] => !"
_UNKNOWN_TO_MAMMOTH = {
    rb"(</?w:)(?:fldSimple|dir|bdo)\b": rb"\1smartTag",
    rb"(</?w:)cr\b": rb"\1br",
    rb"(</?w:)dstrike\b": rb"\1strike",
    rb"(</?w:)ptab\b": rb"\1tab",
    rb'<w:vanish(?: w:val="(?:1|true|on)")? ?/>': rb'<w:highlight w:val="hidden"/>',
}
"""Tags that mammoth passes over, such as a date's field or hidden text, as ones that it knows."""

_LEFT_OUT = {
    "comments": r"word/comments\d*\.xml",
    "pictures": "word/media/.+",
    "charts": "word/(charts|diagrams)/.+",
    "page headers and footers": r"word/(header|footer)\d*\.xml",
}


def read_word(name: str, data: bytes, how: Reading) -> str:
    if not data.startswith(ZIP):
        raise InputError(f"{name} is not a Word file. Name its format, or correct its suffix.")
    archive = zipfile.ZipFile(io.BytesIO(data))
    parts = archive.infolist()
    markup = [part for part in parts if part.filename.endswith((".xml", ".rels"))]
    if sum(part.file_size for part in markup) > MAX_MARKUP_MEGABYTES * 10**6:
        raise InputError(
            f"{name} holds more than {MAX_MARKUP_MEGABYTES} MB of Word's markup. "
            "Split it, or save it as PDF."
        )
    mammoth = library("mammoth", name)
    left_out = [
        what
        for what, pattern in _LEFT_OUT.items()
        if any(re.fullmatch(pattern, part.filename) for part in parts)
    ]

    def note_number(paragraph: Any) -> Any:
        if paragraph.numbering and paragraph.numbering.is_ordered:
            left_out.append("automatic numbers of clauses and headings (a PDF of it keeps them)")
        return paragraph

    try:
        converted = mammoth.convert_to_html(
            _respelled(archive, markup),
            style_map=_STYLES,
            include_embedded_style_map=False,
            external_file_access=False,
            convert_image=lambda image: [],
            transform_document=mammoth.transforms.paragraph(note_number),
        )
    except Exception as error:  # A damaged file can fail anywhere in the parser.
        raise InputError(f"{name} is damaged, or is not a Word file: {error}.") from error
    for message in converted.messages:
        if unknown := re.match(r"An unrecognised element was ignored: (.+)", message.message):
            left_out.append("equations" if "oMath" in unknown[1] else f"<{unknown[1]}> elements")
    if left_out:
        how.note(f"{name}: skipped its {some(list(dict.fromkeys(left_out)))}.")
    return markdown(_without_false_numbers(converted.value))


def _respelled(archive: zipfile.ZipFile, markup: list[zipfile.ZipInfo]) -> io.BytesIO:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for part in markup:
            xml = archive.read(part)
            for tag, known in _UNKNOWN_TO_MAMMOTH.items():
                xml = re.sub(tag, known, xml)
            copy.writestr(part.filename, xml)
    return file


def _without_false_numbers(html: str) -> str:
    """mammoth counts each list from 1, whatever Word shows, so only footnotes keep numbers."""
    html = re.sub(r'<a href="#(?:foot|end)note-ref-[^"]*">↑</a>', "", html)
    return re.sub(r'<ol>(?!<li id="(?:foot|end)note-)', '<ol type="a">', html)
