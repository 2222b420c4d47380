"""The text of an e-mail, or of a mailbox of them, as a mail program shows it.

The main headers, the body and forwarded messages are read. Of a plain and an HTML body, the last is
read, which is usually the HTML. A quoted line follows a `>`. Attachments are skipped, and a note
names them.
"""

import email.policy
import re
from collections.abc import Iterator
from dataclasses import replace
from email.message import EmailMessage
from typing import Any

import webencodings  # type: ignore[import-untyped]

from agent_turn import InputError, UsageError
from combinators.documents._reading.decoding import decode
from combinators.documents._reading.html import markdown
from combinators.documents._reading.notes import some
from combinators.documents._reading.options import Reading

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_NEXT_IN_MAILBOX = re.compile(
    rb"\n(?=From (?:.* [A-Z]\w\w,? +(?:\w{3} +\d+|\d+ \w{3} \d{4}) +\d+:\d\d.*|\S+@\S+|-?)"
    rb"\r?\n[\w-]+:)"
)
"""As in "From ann@example.org Mon Mar  4 10:00:00 2024", and unlike a sentence that starts so."""
_ESCAPED_IN_MAILBOX = re.compile(rb"(?m)^>(?=>*From )")
_HEADER_CHARSET = re.compile(r"(?<==\?)[\w-]+(?=\?[BbQq]\?)")


def read_mail(name: str, data: bytes, how: Reading) -> str:
    skipped: list[str] = []
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    letters = [data]
    if data.startswith(b"From "):
        letters = [_ESCAPED_IN_MAILBOX.sub(b"", one) for one in _NEXT_IN_MAILBOX.split(data)]
    text = "\n\n".join(_letter(name, letter, how, skipped) for letter in letters)
    if skipped:
        how.note(f"{name}: skipped attachments: {some(skipped)}. Save them as files to read them.")
    return text


def _letter(name: str, data: bytes, how: Reading, skipped: list[str]) -> str:
    policy = email.policy.default.clone(header_factory=_header)
    try:
        message = email.message_from_bytes(data, policy=policy)
        if not message.keys():
            raise InputError(
                f"{name} is not an e-mail: it does not start with headers. "
                f"To read it as it is, pass {how.option('format', 'text')}."
            )
        return "\n\n".join(filter(None, _message(name, message, how, skipped)))
    except (InputError, UsageError):
        raise
    except Exception as error:  # The parser has no one class for a malformed header.
        raise InputError(f"{name} is a damaged e-mail: {error}.") from error


def _header(name: str, value: str) -> Any:
    relabelled = _HEADER_CHARSET.sub(lambda label: _encoding(label[0]), value)
    return email.policy.default.header_factory(name, relabelled)


def _encoding(label: str) -> str:
    """Mail programs write a wider encoding than they name, such as cp1252 for ISO-8859-1."""
    if label.lower() in ("us-ascii", "ascii"):
        return "utf-8"
    known = webencodings.lookup(label)
    if known is None or known.name in ("replacement", "utf-16le"):  # Python knows these better.
        return label
    return "gb18030" if known.name == "gbk" else str(known.codec_info.name)


def _message(name: str, message: EmailMessage, how: Reading, skipped: list[str]) -> Iterator[str]:
    yield "\n".join(
        f"{header}: {message[header]}".strip() for header in _HEADERS if message[header]
    )
    yield from _body(name, message, how, skipped)


def _body(name: str, part: Any, how: Reading, skipped: list[str]) -> Iterator[str]:
    kind = part.get_content_type()
    if kind == "message/rfc822":
        yield from _message(name, part.get_content(), how, skipped)
    elif part.is_multipart():
        parts = part.get_payload()
        if kind == "multipart/alternative":  # The last is the fullest. The first may be a stub.
            shown = ("text/plain", "text/html", "multipart/")
            parts = [one for one in parts if one.get_content_type().startswith(shown)][-1:]
        for one in parts:
            yield from _body(name, one, how, skipped)
    elif kind in ("text/plain", "text/html") and not part.is_attachment():
        yield _text(name, part, how)
    elif part.get_content_maintype() == "multipart":
        raise InputError(f"{name} is a damaged e-mail: its parts cannot be told apart.")
    else:
        skipped.append(part.get_filename() or kind)


def _text(name: str, part: Any, how: Reading) -> str:
    if packing := part["Content-Transfer-Encoding"]:  # Python does not know "base64 " as base64.
        part.replace_header("Content-Transfer-Encoding", packing.cte)
    declared = replace(how, encoding=how.encoding or _encoding(part.get_content_charset("")))
    try:
        text = decode(name, part.get_payload(decode=True), declared)
    except UsageError:
        if how.encoding:
            raise
        raise InputError(
            f"{name} is in the unknown encoding {declared.encoding!r}. "
            f"Name another, as in {how.option('encoding', 'cp1252')}."
        ) from None
    return markdown(text) if part.get_content_subtype() == "html" else text.strip()
