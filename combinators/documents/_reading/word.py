"""The text of a Word file, with its tracked changes accepted and its footnotes at the end.

Comments, pictures, charts, equations, page headers and footers, and the numbers that Word itself
puts before clauses and headings are skipped, with a note. Hidden text is left out without one.

mammoth does the reading. What it would pass over or misread is first respelled as markup it knows.
"""

import io
import re
import zipfile
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from agent_turn import InputError
from combinators.documents._reading.archives import ZIP
from combinators.documents._reading.extras import library
from combinators.documents._reading.html import markdown
from combinators.documents._reading.notes import some
from combinators.documents._reading.options import Reading

MAX_MARKUP_MEGABYTES = 20
"""Of the XML in one file, which takes many times its size in memory once it is parsed."""

_STYLES = """p[style-name='Title'] => h1:fresh
highlight[color='hidden'] => !
table => table[role='table']:fresh"""
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_TELLING = ("}highlight", "}strike", "}vertAlign", "}rFonts")
"""The marks of a style that change what its text says."""
_UNKNOWN_TO_MAMMOTH = {
    rb"(</?w:)(?:fldSimple|dir|bdo)\b": rb"\1smartTag",
    rb'(</?w:)(?:cr\b|br w:type="\w+")': rb"\1br",
    rb"(</?w:)dstrike\b": rb"\1strike",
    rb"(</?w:)ptab\b": rb"\1tab",
    rb"<w:highlight\b[^<>]*/>": b"",  # It is to stand for hidden text alone.
    rb'<w:vanish(?: w:val="(?:1|true|on)")? ?/>': rb'<w:highlight w:val="hidden"/>',
    rb'<w:vanish w:val="\w+" ?/>': rb'<w:highlight w:val="none"/>',
    rb"http://purl.oclc.org/ooxml/wordprocessingml/main": _W[1:-1].encode(),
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
    parts = {part.filename: archive.read(part) for part in markup}
    for tag, known in _UNKNOWN_TO_MAMMOTH.items():
        parts = {name: re.sub(tag, known, xml) for name, xml in parts.items()}
    sheet = fromstring(parts.get("word/styles.xml", b"<none/>"))
    styles = {style.get(f"{_W}styleId", ""): style for style in sheet.iter(f"{_W}style")}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name, xml in parts.items():
            if b":p>" in xml:
                _apply_styles(tree := fromstring(xml), styles)
                for node in list(tree.iter()):
                    _respell(node)
                xml = tostring(tree, "utf-8")
            copy.writestr(name, xml)
    return file


def _apply_styles(tree: Element, styles: dict[str, Element]) -> None:
    """Give each run the marks of its styles after its own, since mammoth heeds the first."""
    for owner, kind in ("r", "rStyle"), ("p", "pStyle"):
        for node in tree.iter(_W + owner):
            if marks := _marks(styles, _value(node.find(f"{_W}{owner}Pr/{_W}{kind}"))):
                for run in node.iter(f"{_W}r"):
                    own = run.find(f"{_W}rPr")
                    (SubElement(run, f"{_W}rPr") if own is None else own).extend(marks)


def _marks(styles: dict[str, Element], name: str, depth: int = 0) -> list[Element]:
    """A style's telling marks, and then those of the style it is based on."""
    if name not in styles or depth > 20:  # Styles may be based on each other in a ring.
        return []
    own = styles[name].iterfind(f"{_W}rPr/*")
    inherited = _marks(styles, _value(styles[name].find(f"{_W}basedOn")), depth + 1)
    return [mark for mark in own if mark.tag.endswith(_TELLING)] + inherited


def _respell(node: Element) -> None:
    tag = node.tag.removeprefix(_W)
    if tag in ("drawing", "pict") and (boxes := node.findall(f".//{_W}txbxContent")):
        node.tag, node[:] = f"{_W}pict", boxes
    elif tag.endswith("}AlternateContent") and len(node) == 1:
        node[0].tag = node[0].tag.replace("}Choice", "}Fallback")
    elif tag == "tr" and int(skipped := _value(node.find(f"{_W}trPr/{_W}gridBefore")) or "0"):
        node.insert(0, blank := Element(f"{_W}tc"))
        SubElement(SubElement(blank, f"{_W}tcPr"), f"{_W}gridSpan", {f"{_W}val": skipped})
    elif tag == "r" and (menu := node.find(f"{_W}fldChar/*/{_W}ddList")) is not None:
        at = int(_value(menu.find(f"{_W}result")) or _value(menu.find(f"{_W}default")) or 0)
        for chosen in menu.findall(f"{_W}listEntry")[at : at + 1]:
            SubElement(node, f"{_W}t").text = _value(chosen)
    elif tag == "r" and (fonts := node.find(f"{_W}rPr/{_W}rFonts[@{_W}ascii]")) is not None:
        for text in node.findall(f"{_W}t"):
            text.text = (text.text or "").translate(_signs(fonts.attrib[f"{_W}ascii"]))


@lru_cache
def _signs(font: str) -> dict[int, int]:
    """In the font Symbol, "m" is a mu. Word also stores such a sign 0xF000 places higher."""
    from mammoth.docx.dingbats import dingbats  # type: ignore[import-untyped]

    signs = {code: sign for (name, code), sign in dingbats.items() if name == font}
    return signs | {0xF000 + code: sign for code, sign in signs.items()}


def _value(node: Element | None) -> str:
    return "" if node is None else node.get(f"{_W}val", "")


def _without_false_numbers(html: str) -> str:
    """mammoth counts each list from 1, whatever Word shows, so only footnotes keep numbers."""
    html = re.sub(r'<a href="#(?:foot|end)note-ref-[^"]*">↑</a>', "", html)
    return re.sub(r'<ol>(?!<li id="(?:foot|end)note-)', '<ol type="a">', html)
