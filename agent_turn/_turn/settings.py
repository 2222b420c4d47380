"""A turn's options, their defaults and their checks."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict, get_args

from agent_turn._errors import UsageError, require_count
from agent_turn._run.cache import CacheOption
from agent_turn._run.progress import Listener
from agent_turn.models._protocol import Model, Reasoning
from agent_turn.tools._files.folder import Folder, SkillsOption
from agent_turn.tools._output import check_tool_name


class TurnOptions(TypedDict, total=False):
    """The options that everything built on turns accepts."""

    model: Model | str | None
    name: str | None
    output_tool: str
    tools: Sequence[Callable[..., object]]
    cwd: str | os.PathLike[str] | Folder | None
    skills: SkillsOption
    compact: bool | int
    max_steps: int
    reasks: int
    retries: int | None
    max_output_tokens: int | None
    timeout: float
    reasoning: Reasoning | None
    stream: bool
    cache: CacheOption
    on_event: Listener | None


@dataclass(frozen=True)
class Settings:
    """TurnOptions, checked and with the defaults filled in."""

    model: Model | str | None = None
    name: str | None = None
    output_tool: str = "answer"
    tools: Sequence[Callable[..., object]] = ()
    cwd: str | os.PathLike[str] | Folder | None = None
    skills: SkillsOption = ()
    compact: bool | int = True
    max_steps: int = 20
    reasks: int = 2
    retries: int | None = None
    max_output_tokens: int | None = None
    timeout: float = 300.0
    reasoning: Reasoning | None = None
    stream: bool = False
    cache: CacheOption = None
    on_event: Listener | None = None

    @classmethod
    def of(cls, options: TurnOptions) -> "Settings":
        if unknown := sorted(options.keys() - TurnOptions.__annotations__.keys()):
            known = ", ".join(TurnOptions.__annotations__)
            raise UsageError(f"There is no option {unknown[0]}. The options are: {known}.")
        return cls(**options)

    def __post_init__(self) -> None:
        check_tool_name(self.output_tool)
        if isinstance(self.tools, str) or not isinstance(self.tools, Sequence):
            raise UsageError(f"tools must be a list of functions, not {self.tools!r}.")
        if not isinstance(self.compact, bool):
            require_count("compact, if not True or False,", self.compact, 1000)
        require_count("max_steps", self.max_steps, 1)
        require_count("reasks", self.reasks, 0)
        if self.retries is not None:
            require_count("retries", self.retries, 0)
        if self.max_output_tokens is not None:
            require_count("max_output_tokens", self.max_output_tokens, 1)
        if self.reasoning not in (None, *get_args(Reasoning)):
            levels = ", ".join(get_args(Reasoning))
            raise UsageError(f"reasoning must be one of {levels}, not {self.reasoning!r}.")
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")
