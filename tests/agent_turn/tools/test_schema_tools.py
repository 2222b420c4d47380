"""A tool that is given as a JSON Schema and a function."""

import threading

import pytest
from pydantic import BaseModel
from tool_calls import call, outcome

from agent_turn import ToolCall, UsageError
from agent_turn.tools import Tool

NESTS = {
    "type": "object",
    "properties": {"nests": {"type": "array", "items": {"$ref": "#/definitions/count"}}},
    "required": ["nests"],
    "definitions": {"count": {"type": "number", "minimum": 0}},
}


async def test_a_plain_function_runs_in_a_thread_and_an_async_one_on_the_loop():
    def plain(given):
        return [sum(given["nests"]), threading.current_thread() is threading.main_thread()]

    async def waits(given):
        return plain(given)

    tools = [Tool(function.__name__, "Add.", NESTS, function) for function in (plain, waits)]
    calls = [call("plain", nests=[1, 2]), call("waits", nests=[4])]
    assert await outcome(calls, *tools) == ["[3, false]", "[4, true]"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ('{"nests": [1, -1]}', "$.nests[1]: -1 is less than the minimum of 0"),
        ("", "'nests' is a required property"),
        ('{"nests": [NaN]}', "NaN is not JSON"),
        ('{"nests": [1], "nests": [2]}', "'nests' is given twice"),
        ("[1]", "must be a JSON object"),
        ('{"nests": [', "Expecting value"),
    ],
)
async def test_wrong_arguments_go_back_to_the_model_and_never_to_the_function(arguments, problem):
    seen = []
    (said,) = await outcome([ToolCall("add", arguments)], Tool("add", "Add.", NESTS, seen.append))
    assert said.startswith("Error: The arguments are not valid")
    assert problem in said
    assert not seen


async def test_the_check_can_be_left_to_the_function():
    tool = Tool("add", "Add.", NESTS, dict, check=False)
    assert await outcome([call("add", nests="many")], tool) == ['{"nests": "many"}']


async def test_the_schema_of_a_recursive_model_has_its_fields_at_the_root():
    class Tree(BaseModel):
        children: list["Tree"]

    tool = Tool("plant", "Plant.", Tree.model_json_schema(), len)
    assert list(tool.spec.parameters["properties"]) == ["children"]
    good, bad = await outcome([call("plant", children=[]), call("plant", children=[{}])], tool)
    assert good == "1"
    assert "$.children[0]: 'children' is a required property" in bad


def test_references_are_moved_to_defs_and_fields_named_like_keywords_stay():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "definitions": {"type": "string", "default": {"$ref": "data"}},
            "default": {"$ref": "#/properties/definitions"},
            "parent": {"$ref": "#"},
            "a": {"$ref": "#/definitions/a~1b"},
            "b": {"$ref": "#/$defs/a_1b"},
        },
        "definitions": {"a/b": {"type": "integer"}},
        "$defs": {"a_1b": {"type": "boolean"}},
    }
    shown = Tool("t", "", schema, dict).spec.parameters
    fields = shown["properties"]

    def target(name):
        return shown["$defs"][fields[name]["$ref"].removeprefix("#/$defs/")]

    assert shown.keys() == {"type", "properties", "$defs"}
    assert target("default") == fields["definitions"] == schema["properties"]["definitions"]
    assert target("parent")["properties"] == fields
    assert (target("a"), target("b")) == ({"type": "integer"}, {"type": "boolean"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a.b", "Do.", NESTS, dict), "tool name"),
        ((None, "Do.", NESTS, dict), "tool name"),
        (("a", "Do.", NESTS, lambda nests, cliff: 0), "as one dict"),
        (("a", "Do.", dict, NESTS), "a JSON Schema and a function"),
        (("a", "Do.", {"type": "array"}, dict), "at its root"),
        (("a", "Do.", {"type": "object", "required": "x"}, dict), r"\$.required"),
        (("a", "Do.", {"type": "object", "default": {1}}, dict), "not JSON serializable"),
        (("a", "Do.", NESTS | {"definitions": {}}, dict), "is not in the schema"),
        (("a", "Do.", {"type": "object", "not": {"$ref": "b.json"}}, dict), "is not in the schema"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_at_once(arguments, message):
    with pytest.raises(UsageError, match=message):
        Tool(*arguments)
