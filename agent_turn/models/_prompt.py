"""What a model is shown, as a value that belongs to no provider's format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from agent_turn._data import delimit
from agent_turn._media import Media, attachments

Part: TypeAlias = str | Media
"""One piece of what the model reads in an input, a user's message or a tool's result."""

AUTHOR = "agent_turn_author"
"""In a reply's `replay`: which model of a `Fallback` wrote it. No provider is sent this."""
IGNORED_FORCING = "agent_turn_ignored_forcing"
"""In a reply's `replay`: the server was forced to call, and did not. No provider is sent this."""


def text_of(parts: tuple[Part, ...]) -> str:
    """The text, with its name in place of each image or PDF."""
    return "\n\n".join(part if isinstance(part, str) else part.name for part in parts)


def with_media(text: str, data: Any) -> tuple[Part, ...]:
    """`text`, which is `data` as JSON, after each image and PDF that it names."""
    if "<image " not in text and "<pdf " not in text:  # Saves a walk through plain data.
        return (text,)
    return (*dict.fromkeys(each.media for each in attachments(data)), text)


def input_parts(data: Any) -> tuple[Part, ...]:
    """What a model is shown of an input, given as `to_data` wrote it."""
    return with_media(delimit(data), data)


@dataclass(frozen=True)
class ToolCall:
    """A model's call of one tool. The answer is a call too, of the request's `output_tool`."""

    name: str
    """The name of the tool."""
    arguments: str
    """JSON text, as the model wrote it."""
    id: str = ""
    """Ties the result to the call. The turn makes one up if it is empty or was used before."""


@dataclass(frozen=True)
class ModelMessage:
    """An earlier reply of the model."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    replay: Mapping[str, Any] = field(default_factory=dict)
    """Fields that the provider must get back unchanged, such as thinking blocks."""


@dataclass(frozen=True)
class ToolResult:
    """What the call with the id `call_id` gave."""

    call_id: str
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return text_of(self.parts)


@dataclass(frozen=True)
class UserMessage:
    """What the model is told after its input, such as why an answer was not accepted."""

    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return text_of(self.parts)


@dataclass(frozen=True)
class RawMessage:
    """A chat message that a user's own code wrote. It is sent as it is, whatever it holds."""

    message: Mapping[str, Any]
    text: str


Message: TypeAlias = ModelMessage | ToolResult | UserMessage | RawMessage


@dataclass(frozen=True)
class Prompt:
    """The instructions, then the input, then all that has been said since."""

    instructions: str
    input: tuple[Part, ...]
    history: tuple[Message, ...] = ()

    def then(self, *messages: Message) -> "Prompt":
        """This prompt with `messages` at the end of its history."""
        return Prompt(self.instructions, self.input, (*self.history, *messages))

    def texts(self) -> Iterator[str]:
        """All of its text in order, but for the arguments of calls."""
        yield self.instructions
        yield text_of(self.input)
        for message in self.history:
            yield message.text

    def without_media(self) -> "Prompt":
        """This prompt with their names in place of its images and PDFs."""
        history = (
            replace(each, parts=(each.text,))
            if isinstance(each, ToolResult | UserMessage)
            else each
            for each in self.history
        )
        return Prompt(self.instructions, (text_of(self.input),), tuple(history))

    def media(self) -> list[Media]:
        """All of its images and PDFs, in order."""
        said = (each.parts for each in self.history if isinstance(each, ToolResult | UserMessage))
        return [
            part for parts in (self.input, *said) for part in parts if not isinstance(part, str)
        ]
