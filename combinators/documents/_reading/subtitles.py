"""What is said in SubRip or WebVTT subtitles, as running text with a paragraph for each speaker."""

import html
import re
from collections.abc import Iterator
from itertools import groupby

from agent_turn import InputError
from combinators.documents._reading.decoding import decode
from combinators.documents._reading.options import Reading

_TIME = r"\d+:\d[\d:.,]*"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_TIMED_WORD = re.compile(rf"<{_TIME}>")
_VOICE = re.compile(r"<v(?:\.[\w.-]+)? ([^<>]+)>")
_STYLE = re.compile(rf"</?(?:[bciuv]|font|lang|ruby|rt)\b[^<>]*>|<{_TIME}>|\{{\\[^{{}}]*\}}")
_NEW_SPEAKER = re.compile(r"[-\N{EN DASH}] ?\D|>>|[^\W\d][\w .'-]{0,40}: ")


def read_subtitles(name: str, data: bytes, how: Reading) -> str:
    """A sentence runs on from one cue to the next. Each speaker's turn is a paragraph."""
    text = decode(name, data, how)
    if text.strip() and not any(map(_TIMING.match, text.split("\n"))):
        raise InputError(
            f"{name} has no subtitles: no line gives a time, as in 00:00:01,000 --> 00:00:03,000. "
            f"To read it as it is, pass {how.option('format', 'text')}."
        )
    lines = list(_without_styles(_spoken(text)))
    if _TIMED_WORD.search(text):  # Live captions scroll, and so show each line again.
        lines = [line for line, _ in groupby(lines)]
    return "".join(("\n\n" if _NEW_SPEAKER.match(line) else " ") + line for line in lines).strip()


def _spoken(text: str) -> Iterator[str]:
    is_vtt = text.lstrip().startswith("WEBVTT")
    lines, in_cue = text.split("\n"), False
    for line, below in zip(lines, [*lines[1:], ""], strict=True):
        if _TIMING.match(line):
            in_cue = True
        elif is_vtt and not line:  # What follows may be a comment, a style or a cue's name.
            in_cue = False
        elif in_cue and not (line.strip().isdigit() and _TIMING.match(below)):
            yield line


def _without_styles(lines: Iterator[str]) -> Iterator[str]:
    speaker = ""

    def name_once(voice: re.Match[str]) -> str:
        nonlocal speaker
        before, speaker = speaker, voice[1]
        return "" if speaker == before else f"{speaker}: "

    for line in lines:
        if words := html.unescape(_STYLE.sub("", _VOICE.sub(name_once, line))).split():
            yield " ".join(words)
