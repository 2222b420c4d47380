"""From bytes to text."""

import json

from agent_turn import InputError, UsageError
from combinators.documents._reading.options import Reading


def decode(name: str, data: bytes, how: Reading) -> str:
    """Any encoding but UTF-8, 16 or 32 must be named, since a wrong guess would change letters."""
    encoding = how.encoding or json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{name} is not a text file in {encoding}: line {line} has the byte "
            f"{error.object[error.start]:#04x}. Mend that, or name the file's encoding, as in "
            f"{how.option('encoding', 'cp1252')}."
        ) from None
    if 10 * text.count("\0") > len(text):
        raise InputError(f"{name} is not a text file: it is full of zero bytes.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
