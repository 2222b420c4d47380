"""Text that is struck, hidden, quoted or repeated is read as its own program shows it."""

import base64
import io

import pytest
from pypdfium2 import PdfDocument, PdfMatrix
from sample_documents import PICTURE, docx, drawn, lines, paragraph, pdf, run, table

from agent_turn import InputError
from agent_turn.testing import FunctionModel
from combinators.documents import read


@pytest.fixture
def text_of(tmp_path):
    def text_of(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **options)[0].text

    return text_of


def carriage(top, step):
    pages = [
        ["It is agreed that the carrier shall"],
        ["not, in any event,", "be liable for delay.", "It is agreed that the seller shall"],
        ["not, in any event,", "be liable for spoilage."],
    ]
    return ["".join(drawn(s, y=top - step * n) for n, s in enumerate(page)) for page in pages]


@pytest.mark.parametrize(("top", "step"), [(720, 14), (780, 14), (760, 28), (500, 60)])
def test_a_repeated_line_of_the_body_is_no_header(text_of, top, step):
    assert text_of("a.pdf", pdf(*carriage(top, step))).count("shall\nnot, in any event,\nbe") == 2


@pytest.mark.parametrize("order", ["{head}{body}{foot}", "{head}{foot}{body}"])
def test_what_is_in_the_margins_gives_way_to_a_sentence(text_of, order):
    pages = [
        order.format(head=drawn("Terms", y=756), body=body, foot=drawn(f"Page {n}", y=40))
        for n, body in enumerate(carriage(720, 14), 1)
    ]
    assert text_of("a.pdf", pdf(*pages)).count("shall\nnot, in any event,\nbe") == 2


def test_a_transcript_loses_only_its_page_numbers(text_of):
    model = FunctionModel(lambda _: {"text": "not for rent, and we shall sell\nwhat is"})
    assert text_of("a.pdf", pdf(PICTURE, PICTURE), ocr=model).count("not for rent") == 2
    model = FunctionModel(lambda _: {"text": "and we shall sell what is\n1"})
    pages = pdf(PICTURE, drawn("not for rent.") + drawn("2", y=40))
    assert text_of("a.pdf", pages, ocr=model) == "and we shall sell what is\nnot for rent.\n2"


DUE = drawn("Due in 30 60 days.")  # "30" is drawn from x = 88 to x = 101.4.
RULES = {
    "88 704 m 101.4 704 l S": "Due in ~~30~~ 60 days.",
    "88 703 13.4 0.6 re f": "Due in ~~30~~ 60 days.",
    "q 1 0 0 1 88 703 cm 0 0 m 13.4 0 l S Q": "Due in ~~30~~ 60 days.",
    "50 704 m 101.4 704 l S": "~~Due in 30~~ 60 days.",
    "88 704 m 94.7 704 l S": "Due in ~~3~~0 60 days.",
    "88 698.5 m 101.4 698.5 l S": "Due in 30 60 days.",  # An underline.
    "88 700 m 101.4 700 l S": "Due in 30 60 days.",  # A blank that was filled in.
    "48 710 m 150 710 l S 48 697 m 150 697 l S": "Due in 30 60 days.",  # A cell's borders.
    "48 697 104 13 re S": "Due in 30 60 days.",
    "20 704 m 580 704 l S": "Due in 30 60 days.",  # A chart's grid.
    "q 1 1 0 rg 88 698 13.4 12 re f Q": "Due in 30 60 days.",  # Highlights.
    "q 1 1 0 rg 88 701 13.4 5 re f Q": "Due in 30 60 days.",
    "q 0 0.7 1 rg 88 701 13.4 5 re f Q": "Due in 30 60 days.",
    "q 1 1 0 RG 10 w 88 704 m 101.4 704 l S Q": "Due in 30 60 days.",
}


@pytest.mark.parametrize(("rule", "text"), RULES.items())
def test_only_a_line_through_text_strikes_it(text_of, rule, text):
    assert text_of("a.pdf", pdf(f"{rule} {DUE}")) == text


def test_a_line_under_a_raised_letter_does_not_strike_it(text_of):
    page = "BT /F 12 Tf 50 700 Td (N) Tj /F 8 Tf 3 Ts (o) Tj ET 58.7 702.2 4.4 0.4 re f"
    assert text_of("a.pdf", pdf(page)) == "No"


def test_a_line_that_runs_over_the_edge_stays_whole(text_of):
    assert text_of("a.pdf", pdf(drawn("Pets may", 550) + drawn("not.", 605))) == "Pets may not."


def test_a_comment_may_strike_text(text_of):
    place = "/Rect [88 697 102 711] /QuadPoints [88 711 102 711 88 697 102 697]"
    assert "~~30~~" in text_of("a.pdf", pdf(DUE, fields=[f"/Subtype /StrikeOut {place}"]))
    assert "~" not in text_of("a.pdf", pdf(DUE, fields=[f"/Subtype /Underline {place}"]))


def test_a_page_that_is_placed_on_another_is_read_alike(text_of):
    inner = PdfDocument(pdf(DUE + "88 704 m 101.4 704 l S 3 Tr " + drawn("Draft", y=600)))
    outer = PdfDocument.new()
    group = inner.page_as_xobject(0, outer).as_pageobject()
    group.transform(PdfMatrix().scale(0.5, 0.5).translate(20, 30))
    page = outer.new_page(400, 500)
    page.insert_obj(group)
    page.gen_content()
    outer.save(file := io.BytesIO())
    assert text_of("a.pdf", file.getvalue()) == "Due in ~~30~~ 60 days."


LOGO = "q 0.1 0 0 0.1 0 0 cm " + PICTURE + "Q "


@pytest.mark.parametrize(
    "unseen",
    [
        "3 Tr " + drawn("It was 25.", y=680),
        LOGO + "3 Tr " + drawn("It was 25.", y=680),
        "/Clear gs " + drawn("It was 25.", y=680),
        drawn("It was 25.", y=900),
    ],
    ids=["no ink", "beside a picture", "transparent", "off the page"],
)
def test_invisible_text_is_left_out(text_of, unseen):
    assert text_of("a.pdf", pdf(lines("The fee is 40.") + unseen)) == "The fee is 40."


def test_invisible_text_over_a_pasted_scan_is_read(text_of):
    page = drawn("The receipt:") + LOGO + "3 Tr " + drawn("Paid 40.", 5, 40)
    assert text_of("a.pdf", pdf(page)) == "The receipt:\nPaid 40."


def marked(text, marks):
    return f'<w:r><w:rPr>{marks}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def style(name, marks="", base=""):
    return (
        f'<w:style w:type="character" w:styleId="{name}"><w:basedOn w:val="{base}"/>'
        f"<w:rPr>{marks}</w:rPr></w:style>"
    )


def dropdown(choice):
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:ddList>{choice}'
        '<w:listEntry w:val="Approved"/><w:listEntry w:val="Rejected"/></w:ddList></w:ffData>'
        "</w:fldChar></w:r><w:r><w:instrText>FORMDROPDOWN</w:instrText></w:r>"
        '<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


SYMBOL = '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>'
STYLES = (
    style("Note", "<w:vanish/>")
    + style("Aside", base="Note")
    + style("Greek", SYMBOL)
    + style("Gone", "<w:dstrike/>")
    + style("Power", '<w:vertAlign w:val="superscript"/>')
    + style("Ring", base="Ring")
)
BOX = f"<w:txbxContent>{paragraph('Stack three.')}</w:txbxContent>"
DRAWING = f'<w:drawing><anchor xmlns="urn:drawing"><shape>{BOX}</shape></anchor></w:drawing>'
OVAL = f'<w:pict><oval xmlns="urn:schemas-microsoft-com:vml">{BOX}</oval></w:pict>'
EITHER = (
    '<w:r><AlternateContent xmlns="http://schemas.openxmlformats.org/markup-compatibility/2006">'
    f"<Choice>{DRAWING}</Choice>{{}}</AlternateContent></w:r>"
)
RUNS = [
    (marked("m", SYMBOL) + run("g"), "5 μg"),
    (marked("\uf06d", SYMBOL) + run("g"), "5 μg"),
    (marked("m", '<w:rStyle w:val="Greek"/><w:rFonts w:hint="default"/>'), "5 μ"),
    (marked("m", '<w:rStyle w:val="Greek"/><w:rFonts w:ascii="Arial"/>'), "5 m"),
    (marked("ü", '<w:rFonts w:ascii="Wingdings"/>'), "5 ✓"),
    (marked("or 4", '<w:rStyle w:val="Note"/>'), "5"),
    (marked("or 4", '<w:rStyle w:val="Aside"/><w:highlight w:val="yellow"/>'), "5"),
    (marked("or 4", '<w:rStyle w:val="Note"/><w:vanish w:val="0"/>'), "5 or 4"),
    (marked("or 4", '<w:rStyle w:val="Ring"/>'), "5 or 4"),
    (marked("or 4", '<w:rStyle w:val="Gone"/>'), "5 ~~or 4~~"),
    (run("10") + marked("2", '<w:rStyle w:val="Power"/>'), "5 10^2"),
    (run("10") + '<w:r><w:br w:type="column"/></w:r>' + run("2"), "5 10\n2"),
    (dropdown('<w:result w:val="1"/>'), "5 Rejected"),
    (dropdown('<w:default w:val="1"/>'), "5 Rejected"),
    (dropdown('<w:result w:val="0"/><w:default w:val="1"/>'), "5 Approved"),
    (dropdown(""), "5 Approved"),
    (f"<w:r>{DRAWING}</w:r>", "5\n\nStack three."),
    (f"<w:r>{OVAL}</w:r>", "5\n\nStack three."),
    (EITHER.format(""), "5\n\nStack three."),
    (EITHER.format(f"<Fallback>{OVAL}</Fallback>"), "5\n\nStack three."),
]


@pytest.mark.parametrize(("runs", "text"), RUNS, ids=range(len(RUNS)))
def test_word_text_is_what_word_shows(text_of, runs, text):
    assert text_of("a.docx", docx(paragraph(run("5 ") + runs), styles=STYLES)) == text


def test_a_paragraphs_style_may_hide_it(text_of):
    body = paragraph("Firm.") + paragraph("Or 80.", '<w:pStyle w:val="Aside"/>')
    assert text_of("a.docx", docx(body, styles=STYLES)) == "Firm."


@pytest.mark.parametrize(
    ("start", "row"),
    [
        ('<w:trPr><w:gridBefore w:val="2"/></w:trPr>', "|  |  | 90 |"),
        (
            f"<w:tc>{table(['a', 'b'], ['', '2'])}<w:p/></w:tc><w:tc><w:p/></w:tc>",
            "| [ a ; b ] [ ; 2 ] |  | 90 |",
        ),
        (
            "<w:tc>" + paragraph("Wick", '<w:pStyle w:val="Heading2"/>') + "</w:tc><w:tc/>",
            "| Wick |  | 90 |",
        ),
    ],
    ids=["late start", "table in a cell", "heading in a cell"],
)
def test_the_cells_of_a_word_table_keep_their_columns(text_of, start, row):
    last = f"<w:tr>{start}<w:tc>{paragraph('90')}</w:tc></w:tr></w:tbl>"
    body = table(["Port", "Boats", "Crew"]).replace("</w:tbl>", last)
    assert text_of("a.docx", docx(body)) == f"| Port | Boats | Crew |\n| --- | --- | --- |\n{row}"


def test_an_html_table_with_headers_keeps_its_columns_around_another(text_of):
    html = "<table><tr><th>A<th>B<tr><td><td><table><tr><td>1<td>2</table></table>"
    assert text_of("a.html", html) == "| A | B |\n| --- | --- |\n|  | [ 1 ; 2 ] |"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "envelope",
    [
        "a@example.org Mon Mar  4 10:00:00 2024",
        "17@xxx Mon Mar 04 10:00:00 +0000 2024",
        "- Mon, 4 Mar 2024 10:00:00",
        "a@example.org",
        "a@example.org 2024-03-04 10:00:00",
        "a at example.org  Mon Mar  4 10:00:00 2024",
        "MAILER-DAEMON",
    ],
)
def test_a_mailbox_is_cut_only_between_messages(text_of, envelope, end):
    body = "From Monday it is off.\nReason: storm.\n\nFrom Mon 4 March 10:00 on\nNote: no.\n\n"
    box = f"From {envelope}\nSubject: Ferry\n\n{body}>From June.\n>>From May.\n\n" * 2
    letter = f"Subject: Ferry\n\n{body}From June.\n>From May."
    assert text_of("a.mbox", box.replace("\n", end)) == f"{letter}\n\n{letter}"


QUOTES = {
    "<blockquote>We pay<br>900.</blockquote>No.": "> We pay\n> 900.\n\nNo.",
    "No.<blockquote>Why?<blockquote><ul><li>Pay</ul></blockquote>Well?</blockquote>": (
        "No.\n\n> Why?\n\n> > - Pay\n\n> Well?"
    ),
    "<blockquote><table><tr><td>a<td>b<tr><td>1<td>2</table></blockquote>": (
        "> | a | b |\n> | --- | --- |\n> | 1 | 2 |"
    ),
    '<blockquote style="margin:0 0 0 40px;border:none;padding:0px">Mine.</blockquote>': "Mine.",
    '<blockquote style="border:none;border-left:solid 1pt">Yours.</blockquote>': "> Yours.",
}


@pytest.mark.parametrize(("html", "text"), QUOTES.items())
def test_a_quotation_in_mail_is_marked(text_of, html, text):
    assert text_of("a.eml", f"Content-Type: text/html\n\n{html}") == text


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("gb2312", "gbk", "请带資料"),
        ("GBK", "gb18030", "㐀"),
        ("us-ascii", "utf-8", "café"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("Shift_JIS", "cp932", "①番"),
        ("iso-8859-9", "cp1254", "5 € ş"),
        ("windows-874", "cp874", "เรือ"),
        ("utf-7", "utf-7", "café"),
    ],
)
def test_mail_may_be_in_a_wider_encoding_than_it_names(text_of, label, encoding, text):
    data = text.encode(encoding)
    subject = f"=?{label}?B?{base64.b64encode(data).decode()}?="
    head = f"Subject: {subject}\nContent-Type: text/plain; charset={label}\n\n"
    assert text_of("a.eml", head.encode() + data) == f"Subject: {text}\n\n{text}"


def test_mail_that_is_labelled_ascii_may_be_in_cp1252(text_of):
    mail = b"Content-Type: text/plain; charset=us-ascii\n\nCaf\xe9: \x805."
    assert text_of("a.eml", mail) == "Café: €5."


def test_mail_that_gives_no_clue_to_its_encoding_is_not_guessed(text_of):
    with pytest.raises(InputError, match=r"0xe9.*encoding="):
        text_of("a.eml", b"Content-Type: text/plain\n\ncaf\xe9.")


@pytest.mark.parametrize(
    ("cues", "text"),
    [
        ("a|a|a/b|b|b/c", "a b c"),
        ("a|a/b|a/b/c|b/c/d", "a b c d"),
        ("no|no/no|no/stop", "no no stop"),
        ("no|no|no", "no no no"),
        ("we shall|we shall not|we shall not pay/the|the rent", "we shall not pay the rent"),
        ("a<00:00:01.500> b|a b|c<00:00:03.500> d|c d", "a b c d"),
        ("we <00:00:01.500>pay|we <00:00:02.500>pay", "we pay"),
        ("go|no|no/stop|why|so", "go no no stop why so"),
    ],
)
def test_captions_that_scroll_give_each_line_once(text_of, cues, text):
    srt = "".join(
        f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{cue}\n\n"
        for n, cue in enumerate(cues.replace("/", "\n").split("|"), 1)
    )
    assert text_of("a.srt", srt) == text
