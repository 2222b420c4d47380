"""How a batch is written: numbered items go out, and one array of numbered answers comes back."""

from collections.abc import Mapping, Sequence
from typing import Any

from agent_turn._data import read_json, write_json
from agent_turn._errors import UsageError
from agent_turn.models._protocol import Reply, Request
from agent_turn.models._schemas.restore import Schema, restore

GUIDE = (
    "The input holds several numbered `items`. Treat each as if it were the only one, and give "
    "one answer for each, in order."
)


def items(inputs: Sequence[Any], one: Schema) -> dict[str, Any]:
    """The input of a batch, in which each answer is to fit the schema `one`.

    Without a question after the items, a small model copies them or loses its place. Without the
    last sentence, it spends a third of its tokens on indentation. If there is one field, and its
    description asks a question, that is the question.
    """
    *others, last = (name.replace("_", " ") for name in one["properties"])
    asked = f"are the {', '.join(others)} and {last}" if others else f"is the {last}"
    about = None if others else next(iter(one["properties"].values())).get("description")
    question = about if about and "?" in about else f"What {asked} of each item?"
    return {
        "items": {str(number): data for number, data in enumerate(inputs, 1)},
        "question": f"{question} Write the JSON on one line.",
    }


def entry(one: Schema) -> dict[str, Any]:
    """The schema `one`, with the item's number as its first field."""
    name = "item"
    while name in one["properties"]:
        name += "_number"
    properties = {name: {"type": "integer"}, **one["properties"]}
    return {**one, "properties": properties, "required": [name, *one.get("required", ())]}


def schema(one: Schema) -> dict[str, Any]:
    """It does not say how many answers there are, so that it is the same in every request."""
    each = entry(one)
    definitions = {"$defs": each.pop("$defs")} if "$defs" in each else {}
    array = {"type": "array", "items": each}
    return {
        "type": "object",
        "properties": {"answers": array},
        "required": ["answers"],
        **definitions,
    }


def number_field(batch: Schema) -> str:
    """In the schema of a batch, the field that says which item an answer is for."""
    name: str = batch["properties"]["answers"]["items"]["required"][0]
    return name


def size(request: Request) -> int:
    """How many items `request` asks about, or 0 if it is no batch."""
    try:
        return len(request.input["items"]) if GUIDE in request.prompt.instructions else 0
    except (UsageError, LookupError, TypeError):  # Someone's own request quotes the guide.
        return 0


def answers(reply: Reply, request: Request, count: int) -> list[str | None]:
    """For each of `count` items, its answer as JSON, or None if it has none that can be trusted.

    A model that answers one item twice, or passes one over, goes on counting. Its later answers
    then have their neighbours' numbers, and the only sign is a surplus answer or no last one.
    """
    field = number_field(request.output_schema)
    found: dict[str, dict[str, Any]] = {}
    surplus = unnumbered = 0
    for answer in _entries(reply, request):
        if (number := str(answer.pop(field, ""))).isdecimal():
            surplus += found.setdefault(number.lstrip("0"), answer) != answer
        else:
            unnumbered += 1
    asked = [str(number) for number in range(1, count + 1)]
    has_surplus = surplus or found.keys() - asked or len(found) + unnumbered > count
    # A reply that was cut off after the last item's answer was writing one more.
    ends_right = (asked[-1] in found) != (reply.finish == "length")
    if has_surplus or not ends_right:
        found.clear()
    return [write_json(found[number]) if number in found else None for number in asked]


def _entries(reply: Reply, request: Request) -> list[dict[str, Any]]:
    """Of a reply that was cut off at the output limit, those that it had finished."""
    entries, is_cut = [], reply.finish == "length"
    for call in reply.calls if reply.finish != "content_filter" else ():
        try:
            data = restore(read_json(call.arguments, is_cut=is_cut), request.output_schema)
        except (ValueError, RecursionError):
            continue
        is_answer = call.name == request.output_tool and isinstance(data, Mapping)
        if is_answer and isinstance(array := data.get("answers"), list):
            entries += array[:-1] if is_cut else array
    return [each for each in entries if isinstance(each, dict)]
