"""What is said in SubRip or WebVTT subtitles, as running text with a paragraph for each speaker."""

import html
import re
from collections.abc import Iterator
from itertools import pairwise

from agent_turn import InputError
from combinators.documents._reading.decoding import decode
from combinators.documents._reading.options import Reading

_TIME = r"\d+:\d[\d:.,]*"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_VOICE = re.compile(r"<v(?:\.[\w.-]+)? ([^<>]+)>")
_STYLE = re.compile(rf"</?(?:[bciuv]|font|lang|ruby|rt)\b[^<>]*>|<{_TIME}>|\{{\\[^{{}}]*\}}")
_NEW_SPEAKER = re.compile(r"[-\N{EN DASH}] ?\D|>>|[^\W\d][\w .'-]{0,40}: ")
_ROWS = 4
"""The most lines that live captions keep on the screen."""


def read_subtitles(name: str, data: bytes, how: Reading) -> str:
    """A sentence runs on from one cue to the next. Each speaker's turn is a paragraph."""
    text = decode(name, data, how)
    if text.strip() and not any(map(_TIMING.match, text.split("\n"))):
        raise InputError(
            f"{name} has no subtitles: no line gives a time, as in 00:00:01,000 --> 00:00:03,000. "
            f"To read it as it is, pass {how.option('format', 'text')}."
        )
    lines = _without_styles(_said_once(_cues(text)))
    return "".join(("\n\n" if _NEW_SPEAKER.match(line) else " ") + line for line in lines).strip()


def _cues(text: str) -> list[list[str]]:
    """The lines of each cue that has any."""
    is_vtt = text.lstrip().startswith("WEBVTT")
    lines, in_cue = text.split("\n"), False
    cues: list[list[str]] = []
    for line, below in zip(lines, [*lines[1:], ""], strict=True):
        if _TIMING.match(line):
            in_cue = True
            cues.append([])
        elif is_vtt and not line:  # What follows may be a comment, a style or a cue's name.
            in_cue = False
        elif in_cue and line.strip() and not (line.strip().isdigit() and _TIMING.match(below)):
            cues[-1].append(line)
    return [cue for cue in cues if cue]


def _said_once(cues: list[list[str]]) -> Iterator[str]:
    """Live captions scroll: most cues start with the lines that ended the one before, and some
    add to them. In any other file, a line that comes twice was said twice."""
    words = [[_STYLE.sub("", line).split() for line in cue] for cue in cues]
    repeated = [
        max((n for n in range(1, _ROWS + 1) if n <= len(cue) and before[-n:] == cue[:n]), default=0)
        for before, cue in pairwise([[], *words])
    ]
    grows = any(0 < n < len(cue) for n, cue in zip(repeated, cues, strict=True))
    scrolls = grows and 2 * sum(map(bool, repeated)) >= len(cues)
    for n, cue in zip(repeated, cues, strict=True):
        yield from cue[n:] if scrolls else cue


def _without_styles(lines: Iterator[str]) -> Iterator[str]:
    speaker = ""

    def name_once(voice: re.Match[str]) -> str:
        nonlocal speaker
        before, speaker = speaker, voice[1]
        return "" if speaker == before else f"{speaker}: "

    for line in lines:
        if words := html.unescape(_STYLE.sub("", _VOICE.sub(name_once, line))).split():
            yield " ".join(words)
