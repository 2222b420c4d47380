"""Small PDF and Word files, made on the spot."""

import io
import zipfile

PICTURE = "q 600 0 0 800 0 0 cm BI /W 2 /H 1 /BPC 8 /CS /G /F /AHx ID 20e0> EI Q "
"""Draws a picture over the whole of a page."""

_FONTS = (
    "/F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding <</Differences [1 /fi]>>>> "
    "/Unmapped <</Type /Font /Subtype /Type0 /BaseFont /X /Encoding /Identity-H /DescendantFonts "
    "[<</Type /Font /Subtype /CIDFontType2 /BaseFont /X /CIDSystemInfo "
    "<</Registry (Adobe) /Ordering (Identity) /Supplement 0>>>>]>>"
)


def drawn(text, x=50, y=700, size=12, font="F"):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET "


def lines(*texts, top=700):
    return "".join(drawn(text, y=top - 14 * row) for row, text in enumerate(texts))


def pdf(*pages, fields=(), lists_fields=True):
    """Each page is given as its drawing commands. `fields` are annotations of the first page."""

    def references(numbers):
        return " ".join(f"{number} 0 R" for number in numbers)

    first = 3 + len(fields)
    marks = references(range(3, first))
    form = f"/AcroForm <</Fields [{marks}]>>" if fields and lists_fields else ""
    kids = references(range(first, first + 2 * len(pages), 2))
    objects = [
        f"<</Type /Catalog /Pages 2 0 R {form}>>",
        f"<</Type /Pages /Count {len(pages)} /Kids [{kids}]>>",
        *(f"<</Type /Annot {field}>>" for field in fields),
    ]
    for index, page in enumerate(pages):
        objects += [
            f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents {len(objects) + 2} 0 R "
            f"/Resources <</Font <<{_FONTS}>> /ExtGState <</Clear <</ca 0>>>>>> "
            f"/Annots [{'' if index else marks}]>>",
            f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
        ]
    file, table = io.StringIO(), ["0000000000 65535 f \n"]
    file.write("%PDF-1.4\n")
    for number, body in enumerate(objects, 1):
        table.append(f"{file.tell():010} 00000 n \n")
        file.write(f"{number} 0 obj\n{body}\nendobj\n")
    file.write(
        f"xref\n0 {len(table)}\n{''.join(table)}trailer\n<</Size {len(table)} /Root 1 0 R>>\n"
        f"startxref\n{file.tell()}\n%%EOF"
    )
    return file.getvalue().encode("latin-1")


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(content, properties=""):
    runs = content if content.startswith("<") else run(content)
    return f"<w:p><w:pPr>{properties}</w:pPr>{runs}</w:p>"


def table(*rows):
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"


def docx(body, **parts):
    """`parts` are further XML parts by name, such as `footnotes`."""
    spaces = (
        'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
        'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            archive.writestr(f"word/{name}.xml", f"<w:{name} {spaces}>{xml}</w:{name}>")
    return file.getvalue()
