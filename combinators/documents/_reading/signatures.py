"""Files that cannot be read, told by their first bytes so that the advice fits."""

import re

from agent_turn import InputError

PICTURE = re.compile(rb"(?s)\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP")

_UNREADABLE = {
    rb"PK\x03\x04": "an Office file or an archive. Unpack it, or save it as .docx, .xlsx or PDF",
    rb"\xd0\xcf\x11\xe0": (
        "an old or encrypted Office file, or an Outlook message. "
        "Save it as .docx, .xlsx, .eml or PDF, without a password"
    ),
    rb"\{\\rtf1": "Rich Text. Save it as .docx or PDF",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b|.{257}ustar(\x00|  \x00)": (
        "an archive. Unpack it first"
    ),
    rb"II\*\x00|MM\x00\*|\x00...ftyp(hei|mif1|avif)": "a picture. Save it as PDF, PNG or JPEG",
    rb"\x00...ftyp|ID3[\x02-\x04]|OggS\x00|fLaC\x00|RIFF....(WAVE|AVI )|\x1a\x45\xdf\xa3": (
        "sound or video. Give its transcript or its subtitles"
    ),
    rb"SQLite format 3\x00|ARROW1\x00": "a database. Export a table as CSV",
}


def refuse_unreadable(name: str, data: bytes) -> None:
    for start, what in _UNREADABLE.items():
        if re.match(start, data, re.DOTALL):
            raise InputError(f"{name} is {what}.")
