"""Which line breaks mean something: those of code, diffs and logs, but not of wrapped prose."""

import re
from collections.abc import Iterator
from itertools import pairwise

_BLOCK = re.compile(
    r"""^(?P<fenced>[ ]*```\w.*(?:\n(?![ ]*```).*)*(?:\n[ ]*```+)?)
    | ^(?P<hunk>@@[ ].*(?:\n[-+ \\].*)*)
    | \A(?P<cut_hunk>(?=(?:[-+ ].*\n)*?[-+](?:[^\s\d+-]|[ ]{4}))(?:[-+ ].*(?:\n|\Z)){2,})
    | ^[^\S\n]*\S.*(?:\n(?![ ]*```\w|@@[ ])[^\S\n]*\S.*)*  # a paragraph
    """,
    re.MULTILINE | re.VERBOSE,
)
_CODE = re.compile(
    r"""(?:[\w.*\[\]"'$-]+,?[ ]){1,3}[-+*/|:]?=[ ](?!.*\w\.$)  # an assignment
    | [\w.-]+=\S | \w+:[ ].*[ ]=[ ]
    | (?:\w+[ ]){0,3}[\w.:>!-]*\w\((?!s\))(?:.*[(),;:])?$  # a call, or a signature
    | (?:if|elif|else|for|while|with|try|except|finally|class|case|match)\b(?!.*\.[ ]).*:$
    | (?:return|raise|yield|assert|await|import|pass|break|continue|from[ ]\S+[ ]import)\b
      (?:(?:,?[ ]\S*[^\s.])?$ | .*[\[(=_])
    | .*(?:[{}\[]|[)\]}],?[ ]\\|\w\(.*\);|[ ]\.\.\.|"{3})$  # the end of a line of code
    | "{3} | "[^"]*",$ | (?:\w+[ ]\**){1,3}\w*_\w*;$ | [)\]}]+[,;:]?$ | [@<][/\w][^ ]*$ | <\w.*>$
    | \#(?:!|include|define|if|endif) | diff[ ]- | (?:\+\+\+|---)[ ]\S+/ | File[ ]".*",[ ]line
    | (?:SELECT|FROM|WHERE|GROUP[ ]BY|ORDER[ ]BY)[ ].*[a-z*]
    | (?:-[ ])?(?:[a-z][\w.-]*|"[^"]*"):(?:[ ]\S+)?(?<!\.)$  # a setting
    """,
    re.VERBOSE,
)
_ENTRY = re.compile(
    r"""\[?(?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL|CRITICAL)\b(?![ ]?=) | WARNING:\S
    | (?:\S*[-:\]]\S*[ ])?\[?(?:\d+[-/.]\w+[-/.]\d+[T: ]+|(?:[A-Z]\w\w[ ]+){1,2}\d+[ ])\d\d:\d\d
    | \d\d:\d\d:\d\d | [\d.]{7,15}[ ]\S+[ ]\S+[ ]\[ | \[[ ]*\d+\.\d+\]
    """,
    re.VERBOSE,
)
"""The level or the time with which an entry of a log starts."""
_LINE = re.compile(r"^.*\S", re.MULTILINE)
_JUDGED = 200
"""So many characters of a line show whether it is code."""


def code_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each block of code, of a diff or of a log starts and ends.

    That is a Markdown fence that names its language, a diff's hunk, or a paragraph in which a third
    of the lines, comments aside, have a form that prose hardly has. One line proves nothing.
    Only the block itself decides, since an excerpt is read without its document.
    """
    for block in _BLOCK.finditer(text):
        lines = [line.lstrip("+").strip()[:_JUDGED] for line in block[0].split("\n")]
        lines = [line for line in lines if not line.startswith(("# ", "//", "/*", "* "))]
        formal = sum(1 for line in lines if _CODE.match(line) or _ENTRY.match(line))
        needed = max(len(lines) / 3, 1 if len(lines) == 1 and "\n" in block[0] else 2)
        if block.lastgroup or formal >= needed:
            yield block.span()


def lines_of(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The lines of such a block. In a log, a line that starts no entry is part of the one above."""
    lines = list(_LINE.finditer(text, start, end))
    entries = [n for n, line in enumerate(lines) if _ENTRY.match(line[0].lstrip()[:_JUDGED])]
    firsts = entries if 3 * len(entries) >= len(lines) else range(len(lines))
    for first, after in pairwise(sorted({0, *firsts, len(lines)})):
        yield lines[first].start(), lines[after - 1].end()


def one_line(text: str) -> str:
    """The words of a text, with one space between them."""
    return " ".join(text.split())
