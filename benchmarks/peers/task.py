"""What every contender asks, in the same words."""

MODEL = "gpt-4o-mini"
KEY = "unused"
INSTRUCTIONS = "Join the notes into one, in order."


def notes(count: int) -> list[str]:
    return [f"#{number}#" for number in range(count)]


def note_type() -> type:
    from pydantic import BaseModel  # Here, so that bare aiohttp's memory has none of it.

    class Note(BaseModel):
        text: str

    return Note


def body(parts: list[str]) -> dict:
    """The request, for a client that builds none itself."""
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    return {
        "messages": [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": "\n".join(parts)},
        ],
        "tools": [{"type": "function", "function": {"name": "answer", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "answer"}},
    }
