"""The user's items, as a model is shown them."""

import json

from agent_turn import InputError
from agent_turn.extend import to_data


def as_data(index: int, item: object) -> object:
    try:
        data: object = to_data(item)
        json.dumps(data, ensure_ascii=False).encode()
    except (InputError, UnicodeEncodeError) as error:
        raise InputError(f"Item {index} cannot be shown to a model. {error}") from None
    return data
