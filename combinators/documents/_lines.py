"""Which line breaks mean something: those of code, diffs and logs, but not of wrapped prose."""

import re
from collections.abc import Iterator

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
    | \[?(?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL|CRITICAL)\b | WARNING:\S  # a log's level or time
    | (?:\S*[-:\]]\S*[ ])?\[?(?:\d+[-/.]\w+[-/.]\d+[T: ]+|(?:[A-Z]\w\w[ ]+){1,2}\d+[ ])\d\d:\d\d
    | \d\d:\d\d:\d\d | [\d.]{7,15}[ ]\S+[ ]\S+[ ]\[ | \[[ ]*\d+\.\d+\]
    """,
    re.VERBOSE,
)
_JUDGED = 200
"""So many characters of a line show whether it is code."""


def code_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each block of code, of a diff or of a log starts and ends.

    That is a Markdown fence that names its language, a diff's hunk, or a paragraph in which a third
    of the lines, comments aside, have a form that prose hardly has. One line among several proves
    nothing. Only the block itself decides, since an excerpt is read without its document.
    """
    for block in _BLOCK.finditer(text):
        lines = [line.lstrip("+").strip()[:_JUDGED] for line in block[0].split("\n")]
        lines = [line for line in lines if not line.startswith(("# ", "//", "/*", "* "))]
        needed = max(len(lines) / 3, 2 if len(lines) > 1 else 1)
        if block.lastgroup or sum(1 for line in lines if _CODE.match(line)) >= needed:
            yield block.span()


def one_line(text: str) -> str:
    """The words of a text, with one space between them."""
    return " ".join(text.split())
