"""OpenAI's Responses API, for replies written with `servers.completion`."""

from servers import TOOL_NAME, OpenAIProtocol, is_object, pieces, strict_objections, unresolved

SEALED = "sealed thoughts"


class ResponsesProtocol(OpenAIProtocol):
    # At OpenAI's own address litellm chooses this API by itself. At any other it must be told.
    NAME = "openai/responses/gpt-5.6"
    ROUTE = "/v1/responses"

    def schema(self, body):
        return body["tools"][-1]["parameters"]

    def format(self, body):
        return body.get("text", {}).get("format", {}).get("schema")

    def objections(self, body, request):
        if body.get("text", {}).get("format", {}).get("strict"):
            yield from strict_objections(self.format(body))
        for name in body.keys() & {"messages", "max_tokens", "response_format"}:
            yield f"Unsupported parameter: '{name}'."
        for tool in body.get("tools", ()):
            schema = tool["parameters"]
            if not TOOL_NAME.fullmatch(tool["name"]):
                yield "Invalid 'tools[0].name': string does not match pattern."
            if schema.get("type") != "object" or unresolved(schema):
                yield f"Invalid schema for function '{tool['name']}'."
            if tool.get("strict") is None:  # The real server does this in silence.
                yield "Without strict, every optional field would be made required."
        waiting, before = [], None
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "function_call":
                waiting.append(item["call_id"])
                if not is_object(item["arguments"]):
                    yield "Invalid 'input[].arguments': expected a JSON object as text."
            elif kind == "function_call_output":
                if item["call_id"] not in waiting:
                    yield "No tool call found for function call output."
                waiting.remove(item["call_id"])
            if before == "reasoning" and (kind.endswith("output") or item.get("role") == "user"):
                yield "Item of type 'reasoning' was provided without its required following item."
            before = kind
        if waiting:
            yield f"No tool output found for function call {waiting[0]}."

    def whole(self, reply, body):
        choice = reply["choices"][0]
        message = choice["message"]
        output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SEALED}]
        parts = []
        if message["content"] is not None:
            parts.append({"type": "output_text", "text": message["content"], "annotations": []})
        if message.get("refusal"):
            parts.append({"type": "refusal", "refusal": message["refusal"]})
        if parts:
            said = {"type": "message", "id": "msg_1", "role": "assistant", "content": parts}
            output.append({**said, "status": "completed"})
        for call in message.get("tool_calls", ()):
            ids = {"id": f"fc_{call['id']}", "call_id": call["id"], "status": "completed"}
            output.append({"type": "function_call", **ids, **call["function"]})
        reasons = {"length": "max_output_tokens", "content_filter": "content_filter"}
        reason = reasons.get(choice["finish_reason"])
        usage = reply["usage"] and {
            "input_tokens": reply["usage"]["prompt_tokens"],
            "output_tokens": reply["usage"]["completion_tokens"],
            "total_tokens": reply["usage"]["total_tokens"],
            "input_tokens_details": reply["usage"].get("prompt_tokens_details"),
            "output_tokens_details": reply["usage"].get("completion_tokens_details"),
        }
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": usage,
        }

    def events(self, reply, body):
        whole = self.whole(reply, body)
        opening = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        yield {"type": "response.created", "response": whole | opening}
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            empty = {"function_call": {"arguments": ""}, "message": {"content": []}}
            begun = item | empty.get(item["type"], {})
            yield {"type": "response.output_item.added", **place, "item": begun}
            for piece in pieces(item.get("arguments", "")):
                yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
            for number, part in enumerate(item.get("content", ())):
                kind = {"type": f"response.{part['type']}.delta", "content_index": number}
                for piece in pieces(part.get("text") or part.get("refusal", "")):
                    yield {**kind, **place, "delta": piece}
            yield {"type": "response.output_item.done", **place, "item": item}
        yield {"type": f"response.{whole['status']}", "response": whole}
