"""The text of an e-mail, or of a mailbox of them, as a mail program shows it.

The main headers, the body and forwarded messages are read. Of a plain and an HTML body, the last is
read, which is usually the HTML. Attachments are skipped, and a note names them.
"""

import email.policy
import re
from collections.abc import Iterator
from dataclasses import replace
from email.message import EmailMessage
from typing import Any

from agent_turn import InputError, UsageError
from combinators.documents._reading.decoding import decode
from combinators.documents._reading.html import markdown
from combinators.documents._reading.notes import some
from combinators.documents._reading.options import Reading

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_NEXT_IN_MAILBOX = re.compile(rb"\n(?=From [^\n]*\n[\w-]+:)")


def read_mail(name: str, data: bytes, how: Reading) -> str:
    skipped: list[str] = []
    data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    letters = _NEXT_IN_MAILBOX.split(data) if data.startswith(b"From ") else [data]
    text = "\n\n".join(_letter(name, letter, how, skipped) for letter in letters)
    if skipped:
        how.note(f"{name}: skipped attachments: {some(skipped)}. Save them as files to read them.")
    return text


def _letter(name: str, data: bytes, how: Reading, skipped: list[str]) -> str:
    try:
        message = email.message_from_bytes(data, policy=email.policy.default)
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
    charset = part.get_content_charset()
    if charset == "iso-8859-1":  # Mail programs write Windows' superset of it under this name.
        charset = "cp1252"
    declared = replace(how, encoding=how.encoding or charset)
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
