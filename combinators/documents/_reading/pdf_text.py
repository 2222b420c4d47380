"""The text of a PDF's pages, from the characters that PDFium finds on them.

The unpacker runs this file, so it imports nothing of the project.

A short line in larger type becomes a Markdown heading. A row of a table is a line with spaces
between the cells, so an empty cell leaves no trace. What was filled into a form is put beside its
label. A power or a footnote's number right after a figure follows a "^". A sign that its font does
not name is read as U+FFFD.
"""

import ctypes
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import median
from typing import Any, NamedTuple

from pypdfium2 import PdfDocument, raw

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_LINE_END_HYPHEN = "\ufffe"

_LONGEST_STAMP = 150
"""Characters. Beside a picture that covers most of the page, so few are a scanner's stamp."""

_BROKEN_WORD = re.compile(rf"\b(\w*){_LINE_END_HYPHEN}(?=(\w*))")
_HYPHENATED = re.compile(r"\b(\w+)-(?=(\w+))")
_LIGATURES = re.compile("[\ufb00-\ufb06]")
_UNPRINTED = re.compile("[\x00-\x08\x0b-\x1f\xad]")


class Page(NamedTuple):
    text: str
    """Empty for a scan, and where over a quarter of the characters are not known."""
    is_blank: bool


def read_pages(data: bytes) -> list[Page]:
    if not (handle := raw.FPDF_LoadMemDocument64(data, len(data), None)):
        if raw.FPDF_GetLastError() in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ValueError("is encrypted. Save a copy without the password")
        raise ValueError("is damaged, or is not a PDF")
    with closing(PdfDocument(handle)) as pdf:
        pdf.init_forms()
        pages = [_page(pdf, index) for index in range(len(pdf))]
    if not pages:
        raise ValueError("is empty: it has no pages")
    written = set(_HYPHENATED.findall(" ".join(page.text for page in pages).lower()))
    return [page._replace(text=_mended(page.text, written)) for page in pages]


def _mended(text: str, written: set[tuple[str, str]]) -> str:
    """Join a word that a line's end broke. Its hyphen stays before a capital or a digit, and where
    the file has that word with a hyphen elsewhere."""

    def join(broken: re.Match[str]) -> str:
        start, rest = broken.groups()
        keeps = not rest[:1].islower() or (start.lower(), rest.lower()) in written
        return f"{start}-" if keeps else start

    return _BROKEN_WORD.sub(join, text).replace(_LINE_END_HYPHEN, "-")


def _page(pdf: Any, index: int) -> Page:
    with closing(pdf[index]) as page, closing(page.get_textpage()) as layer:
        characters = [_character(layer.raw, at) for at in range(layer.count_chars())]
        printed = sum(not character.isspace() for character in characters)
        if 4 * characters.count(UNKNOWN) > printed or (printed < _LONGEST_STAMP and _is_scan(page)):
            return Page("", is_blank=False)
        headings = list(_headings(layer.raw, "".join(characters)))
        for at in list(_raised_figures(layer.raw, "".join(characters))):
            characters[at] = f"^{characters[at]}"
        _fill_in(characters, layer, list(_entries(pdf, page)))
        for start in headings:
            characters[start] = f"# {characters[start]}"
        is_blank = not raw.FPDFPage_CountObjects(page) and not raw.FPDFPage_GetAnnotCount(page)
    # PDFium gives a character beyond U+FFFF as two halves, and a broken font may give just one.
    text = "".join(characters).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = _LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return Page(_UNPRINTED.sub("", text).strip(), is_blank)


def _character(layer: Any, at: int) -> str:
    code = raw.FPDFText_GetUnicode(layer, at)
    if code == 2 and raw.FPDFText_IsHyphen(layer, at):
        return _LINE_END_HYPHEN
    return UNKNOWN if code > 0x10FFFF or raw.FPDFText_HasUnicodeMapError(layer, at) else chr(code)


def _is_scan(page: Any) -> bool:
    """Whether pictures cover most of the page, and no OCR program has laid its text over them."""
    covered = 0.0
    for drawn in page.get_objects():
        if drawn.type == raw.FPDF_PAGEOBJ_TEXT:
            if raw.FPDFTextObj_GetTextRenderMode(drawn) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
                return False
        elif drawn.type == raw.FPDF_PAGEOBJ_IMAGE:
            area = 1.0
            while drawn is not None:  # A picture is a unit square, scaled by all that holds it.
                a, b, c, d, _, _ = drawn.get_matrix().get()
                area, drawn = area * abs(a * d - b * c), drawn.container
            covered += area
    return bool(2 * covered > math.prod(page.get_size()))


def _headings(layer: Any, text: str) -> Iterator[int]:
    """Where each short line starts that is set larger than its neighbours and most of the page."""
    lines = list(re.finditer(r"\S(?:[^\n]*\S)?", text))
    sizes = [min(_size(layer, line.start()), _size(layer, line.end() - 1)) for line in lines]
    usual, around = median(sizes or [0]), [0, *sizes, 0]
    for line, size, above, below in zip(lines, sizes, around, around[2:], strict=False):
        is_title = len(line[0]) <= 100 and line[0][-1] not in ".,;" and re.search(r"\w\w", line[0])
        if is_title and size > 1.15 * max(usual, below) and not math.isclose(size, above):
            yield line.start()


def _raised_figures(layer: Any, text: str) -> Iterator[int]:
    """Where a power or a footnote's number starts that would join the number before it."""
    for digit in re.finditer(r"(?:(?<=\d)|(?<=\d[.,]))\d", text):
        at = digit.start()
        size = _size(layer, at - 1)
        if _size(layer, at) < 0.85 * size and _baseline(layer, at) > _baseline(layer, at - 1):
            yield at


def _baseline(layer: Any, at: int) -> float:
    raw.FPDFText_GetCharOrigin(layer, at, ctypes.c_double(), y := ctypes.c_double())
    return y.value


def _size(layer: Any, at: int) -> float:
    raw.FPDFText_GetMatrix(layer, at, matrix := raw.FS_MATRIX())
    return float(raw.FPDFText_GetFontSize(layer, at) * math.hypot(matrix.c, matrix.d))


def _is_level(layer: Any, at: int) -> bool:
    return bool(math.cos(raw.FPDFText_GetCharAngle(layer, at)) > 0.7)


class _Entry(NamedTuple):
    """What someone put in a form's field, or typed onto the page."""

    name: str
    value: str
    box: Any


def _entries(pdf: Any, page: Any) -> Iterator[_Entry]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        mark = raw.FPDFPage_GetAnnot(page, index)
        try:
            name, value = _name_and_value(pdf.formenv, mark)
            if value.strip() and not raw.FPDFAnnot_GetFlags(mark) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                raw.FPDFAnnot_GetRect(mark, box := raw.FS_RECTF())
                yield _Entry(name, " ".join(value.split()), box)
        finally:
            raw.FPDFPage_CloseAnnot(mark)


def _name_and_value(form: Any, mark: Any) -> tuple[str, str]:
    subtype = raw.FPDFAnnot_GetSubtype(mark)
    if subtype == raw.FPDF_ANNOT_FREETEXT:
        return "", _string(raw.FPDFAnnot_GetStringValue, mark, b"Contents")
    if subtype != raw.FPDF_ANNOT_WIDGET:
        return "", ""
    if not form:  # Tools that merge or split PDFs keep the fields, but drop the list of them.
        name, value = (_string(raw.FPDFAnnot_GetStringValue, mark, key) for key in (b"T", b"V"))
        return name, value
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, mark)
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, mark)
    kind = raw.FPDFAnnot_GetFormFieldType(form, mark)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return name, "[x]" if raw.FPDFAnnot_IsChecked(form, mark) else "[ ]"
    if raw.FPDFAnnot_GetFormFieldFlags(form, mark) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return name, ""
    return name, _string(raw.FPDFAnnot_GetFormFieldValue, form, mark)


def _string(get: Callable[..., int], *args: Any) -> str:
    size = get(*args, None, 0)
    get(*args, buffer := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(buffer)[:-2].decode("utf-16-le", "replace")


def _fill_in(characters: list[str], layer: Any, entries: list[_Entry]) -> None:
    """Put each entry beside the nearest text of its line. With none, it goes last, by its name."""
    if not entries:
        return
    printed = [at for at, character in enumerate(characters) if not character.isspace()]
    boxes = {at: layer.get_charbox(at, loose=True) for at in printed if _is_level(layer.raw, at)}
    after: dict[int, list[str]] = {}
    before: dict[int, list[str]] = {}
    for name, value, box in sorted(entries, key=lambda entry: entry.box.left):
        low, high = sorted((box.bottom, box.top))
        line = [at for at, (_, y0, _, y1) in boxes.items() if low <= (y0 + y1) / 2 <= high]
        if left := [at for at in line if boxes[at][0] < box.left]:
            after.setdefault(max(left, key=lambda at: boxes[at][0]), []).append(value)
        elif line:
            before.setdefault(min(line, key=lambda at: boxes[at][0]), []).append(value)
        else:
            characters.append(f"\n{name}: {value}" if name else f"\n{value}")
    for at in after.keys() | before.keys():
        characters[at] = " ".join([*before.get(at, []), characters[at], *after.get(at, [])])
