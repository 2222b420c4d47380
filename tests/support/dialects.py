"""Each protocol and client, for replies written with `servers.completion`."""

import base64
import json
import re

from aiohttp import web
from responses_api import ResponsesProtocol
from servers import KEY, TOOL_NAME, OpenAIProtocol, pieces, subschemas, unresolved

from agent_turn import OpenAIServer

THOUGHT = "Let me count the birds."
SIGNATURE = base64.b64encode(b"signed by the provider").decode()
THINKING = [
    {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE},
    {"type": "redacted_thinking", "data": "c2VhbGVk"},
]


def _parts(reply):
    """The text, the calls as (id, name, arguments) and the finish reason."""
    choice = reply["choices"][0]
    calls = [
        (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"] or "{}"))
        for call in choice["message"].get("tool_calls", ())
    ]
    return choice["message"]["content"], calls, choice["finish_reason"]


class AnthropicProtocol(OpenAIProtocol):
    NAME = "anthropic/claude-haiku-4-5"
    PREFIX = ""
    ROUTE = "/v1/messages"

    @staticmethod
    def failure(status, message, **headers):
        kind = "request_too_large" if status == 413 else "invalid_request_error"
        error = {"type": "error", "error": {"type": kind, "message": message}}
        return web.json_response(error, status=status, headers=headers)

    def schema(self, body):
        return body["tools"][-1]["input_schema"]

    def format(self, body):
        return body.get("output_config", {}).get("format", {}).get("schema")

    def is_forced(self, body):
        return body.get("tool_choice", {}).get("type") in ("any", "tool")

    def thinks(self, body):
        """Adaptive thinking is turned off, with no error, by a forced call."""
        kind = body.get("thinking", {}).get("type")
        return kind in ("enabled", "adaptive") and not self.is_forced(body)

    def authorize(self, request):
        if request.headers.get("x-api-key") != KEY:
            return self.failure(401, "invalid x-api-key")
        return None

    def objections(self, body, request):
        if "output_format" in body:
            yield "output_format: This field is deprecated. Use 'output_config.format' instead."
        if budget := body.get("thinking", {}).get("budget_tokens"):
            if self.is_forced(body):
                yield "Thinking may not be enabled when tool_choice forces tool use."
            if budget < 1024 or body["max_tokens"] <= budget:
                yield "`max_tokens` must be greater than `thinking.budget_tokens`."
        for tool in body.get("tools", ()):
            schema = tool["input_schema"]
            if not TOOL_NAME.fullmatch(tool["name"]):
                yield "tools.0.custom.name: String should match pattern"
            if schema.keys() & {"anyOf", "oneOf", "allOf"} or unresolved(schema):
                yield "tools.0.custom.input_schema: JSON schema is invalid."
            if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema["properties"]):
                yield "tools.0.custom.input_schema.properties: Property keys should match pattern"
        yield from self._format_objections(self.format(body) or {})
        waiting, seen = [], []
        for message in body["messages"]:
            blocks = message["content"]
            if [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"] != waiting:
                yield "`tool_use` ids were found without `tool_result` blocks immediately after"
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            seen += waiting
            if len(set(seen)) < len(seen) or not all(map(TOOL_NAME.fullmatch, seen)):
                yield "`tool_use` ids must be unique"
            if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
                yield "text content blocks must be non-empty"
            if waiting and self.thinks(body) and blocks[:2] != THINKING:
                yield "`thinking` or `redacted_thinking` blocks cannot be modified."
            if message.keys() - {"role", "content"}:
                yield "Extra inputs are not permitted"

    def _format_objections(self, schema):
        parts = list(subschemas(schema))
        objects = [part for part in parts if part.get("type") == "object"]
        for part in parts:
            for keyword in part.keys() & {"minimum", "maximum", "maxItems", "maxLength", "oneOf"}:
                yield f"output_format.schema: property '{keyword}' is not supported"
        if any(part.get("additionalProperties") is not False for part in objects):
            yield "output_format.schema: 'additionalProperties' must be explicitly set to false"
        if sum(len(p["properties"].keys() - set(p.get("required", ()))) for p in objects) > 24:
            yield "Schemas contains too many optional parameters."
        if sum("anyOf" in part for part in parts) > 16:
            yield "Schemas contains too many parameters with union types."

    def whole(self, reply, body):
        text, calls, finish = _parts(reply)
        content = [
            *(THINKING if self.thinks(body) else ()),
            *([{"type": "text", "text": text}] if text else ()),
            *({"type": "tool_use", "id": id, "name": n, "input": a} for id, n, a in calls),
        ]
        reasons = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
        reasons["schema_enforcement_failed"] = "schema_enforcement_failed"
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        message |= {"content": content, "stop_reason": reasons.get(finish, "end_turn")}
        if usage := reply["usage"]:
            cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            usage = {
                "input_tokens": usage["prompt_tokens"] - cached,
                "cache_read_input_tokens": cached,
                "output_tokens": usage["completion_tokens"],
            }
        return {**message, "usage": usage or {}}

    def events(self, reply, body):
        message = self.whole(reply, body)
        usage = message["usage"]
        opening = {
            "content": [],
            "stop_reason": None,
            "usage": usage and usage | {"output_tokens": 1},
        }
        yield {"type": "message_start", "message": message | opening}
        for index, block in enumerate(message["content"]):
            empty, deltas = self._deltas(block)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": message["stop_reason"]},
            "usage": usage and {"output_tokens": usage["output_tokens"]},
        }
        yield {"type": "message_stop"}

    def _deltas(self, block):
        def cut(kind, field, text):
            return [{"type": f"{kind}_delta", field: piece} for piece in pieces(text)]

        match block["type"]:
            case "text":
                return {"text": ""}, cut("text", "text", block["text"])
            case "tool_use":
                return {"input": {}}, cut("input_json", "partial_json", json.dumps(block["input"]))
            case "thinking":
                signed = {"type": "signature_delta", "signature": block["signature"]}
                thought = cut("thinking", "thinking", block["thinking"])
                return {"thinking": "", "signature": ""}, [*thought, signed]
        return {}, []


_NO_FIELDS = {"type": "object", "properties": {}}
_GEMINI_KEYWORDS = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "example", "anyOf"),
    *("items", "minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength", "pattern"),
    *("properties", "required", "minProperties", "maxProperties", "propertyOrdering"),
}


def _schema_objections(schema):
    for keyword in schema.keys() - _GEMINI_KEYWORDS:
        yield f'Invalid JSON payload received. Unknown name "{keyword}": Cannot find field.'
    kind, properties = schema.get("type", "").lower(), schema.get("properties", {})
    if not kind and "anyOf" not in schema:
        yield "schema didn't specify the schema type field"
    if kind == "object" and not properties:
        yield "parameters.properties: should be non-empty for OBJECT type"
    if kind == "array" and "items" not in schema:
        yield "parameters.items: missing field."
    if not all(isinstance(value, str) and value for value in schema.get("enum", ())):
        yield "parameters.enum: must hold strings that are not empty"
    if set(schema.get("required", ())) - properties.keys():
        yield "parameters.required: property is not defined"
    items = [schema["items"]] if "items" in schema else []
    for part in [*properties.values(), *schema.get("anyOf", ()), *items]:
        yield from _schema_objections(part)


class GeminiProtocol(OpenAIProtocol):
    NAME = "gemini/gemini-3-flash-preview"
    PREFIX = "/v1beta"
    ROUTE = "/v1beta/models/{method}"

    @staticmethod
    def failure(status, message, details=(), **headers):
        name = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}.get(status, "UNAVAILABLE")
        error = {"code": status, "message": message, "status": name, "details": details}
        return web.json_response({"error": error}, status=status, headers=headers)

    def schema(self, body):
        return body["tools"][-1]["function_declarations"][-1].get("parameters", _NO_FIELDS)

    def format(self, body):
        config = body.get("generationConfig", {})
        return config.get("response_json_schema") or config.get("response_schema")

    def is_forced(self, body):
        return body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") == "ANY"

    def authorize(self, request):
        if request.headers.get("x-goog-api-key", request.query.get("key")) != KEY:
            return self.failure(400, "API key not valid. Please pass a valid API key.")
        return None

    def objections(self, body, request):
        functions = [f for tool in body.get("tools", ()) for f in tool["function_declarations"]]
        schemas = [function["parameters"] for function in functions if "parameters" in function]
        for schema in schemas:
            yield from _schema_objections(schema)
        parts = [part for root in (*schemas, self.format(body) or {}) for part in subschemas(root)]
        values = sum(len(part.get("enum", ())) for part in parts)
        if values >= 120 or sum(int(part.get("maxItems", 0)) for part in parts) > 960:
            yield "Request contains an invalid argument."
        waiting = 0
        for content in body["contents"]:
            parts = content["parts"]
            if sum("function_response" in part for part in parts) != waiting:
                yield "The number of function response parts must equal that of function calls."
            calls = [part for part in parts if "function_call" in part]
            waiting = len(calls)
            if calls and calls[0].get("thoughtSignature") != SIGNATURE:
                yield "Function call is missing a thought_signature in functionCall parts."

    def whole(self, reply, body):
        text, calls, finish = _parts(reply)
        parts = [{"functionCall": {"name": name, "args": args}} for _, name, args in calls]
        if parts:
            parts[0]["thoughtSignature"] = SIGNATURE
        content = {"role": "model", "parts": [{"text": text}, *parts] if text else parts}
        reason = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(finish, "STOP")
        whole = {"candidates": [{"index": 0, "content": content, "finishReason": reason}]}
        if usage := reply["usage"]:
            cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            whole["usageMetadata"] = {
                "promptTokenCount": usage["prompt_tokens"],
                "cachedContentTokenCount": cached,
                "candidatesTokenCount": usage["completion_tokens"],
                "totalTokenCount": usage["total_tokens"],
            }
        return whole

    def events(self, reply, body):
        """Gemini sends each call whole."""
        whole = self.whole(reply, body)
        (candidate,) = whole["candidates"]
        for part in candidate["content"]["parts"]:
            yield {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
        empty = {"role": "model", "parts": [{"text": ""}]}
        yield {**whole, "candidates": [{**candidate, "content": empty}]}


class DirectProtocol(OpenAIProtocol):
    """OpenAI's protocol, reached without litellm."""

    def model(self, name=None, **options):
        name = (name or self.NAME).removeprefix("openai/")
        return OpenAIServer(name, **{"base_url": self.url, "api_key": KEY, **options})


OPENAI = [OpenAIProtocol, DirectProtocol]
PROTOCOLS = [*OPENAI, ResponsesProtocol, AnthropicProtocol, GeminiProtocol]
