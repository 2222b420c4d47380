"""Which names hold secrets.

Two lists, since the two mistakes differ. A message hides whatever may be a secret. A cache key
leaves out only what surely is one, or `x-portkey-provider` would not tell two models apart.
"""

import re
from collections.abc import Mapping
from typing import Any

_TOKEN = r"(^|(access|ad|api|auth|bearer|identity|refresh|session)[-_]?)token"
_MAY_BE = re.compile(
    rf"(^|[-_]|api)key(_id)?$|secret|password|credential|authorization|{_TOKEN}$", re.I
)
_MAY_BE_IN_HTTP = re.compile(r"key|token|auth|secret|cookie|jwt|sig|trace|request-id", re.I)

_SURELY = (
    r"(api|access|secret|private|subscription|functions|auth|prompt_cache)[-_]?key([-_]id)?$"
    rf"|(secret|password|credentials?|authorization)$|{_TOKEN}(_provider)?$"
)
_IS = re.compile(_SURELY, re.I)
# The ids of traces and requests are no secrets, but they too change while the model does not.
_IS_IN_HTTP = re.compile(
    rf"{_SURELY}|^(x-)?key$|(^|[-_])(auth|token(-id)?|cookie|jwt|sig|signature)$"
    r"|(^|[-_])(trace(parent|state|[-_]?id)?|request-id)$",
    re.I,
)


def is_credential(name: str, *, in_http: bool = False) -> bool:
    """`in_http` is for the name of a header, or one in a URL's query."""
    return (_IS_IN_HTTP if in_http else _IS).search(name) is not None


def may_be_secret(name: str, *, in_http: bool = False) -> bool:
    return (_MAY_BE_IN_HTTP if in_http else _MAY_BE).search(name) is not None


def secrets(params: Mapping[Any, Any], *, in_http: bool = False) -> list[str]:
    """The strings that no message may repeat."""
    found = []
    for key, value in params.items():
        for part in value if isinstance(value, list | tuple) else [value]:
            if isinstance(part, Mapping):
                found += secrets(part, in_http=in_http or "headers" in str(key))
            elif isinstance(part, str) and may_be_secret(str(key), in_http=in_http):
                found.append(part.removeprefix("Bearer "))
    return found
