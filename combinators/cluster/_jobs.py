"""A jobs file: the code that the coordinator and every worker each have a copy of."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_turn import InputError, UsageError
from combinators._crossing.user_code import REFERENCE, load
from combinators._crossing.values import argument_type, gathered_type, result_type
from combinators._engine.steps import ABSENT
from combinators._typed.combiner import as_merge
from combinators.cluster._messages import Names

WORKFLOW = "agent_turn_unit"


@dataclass(frozen=True)
class JobsFile:
    path: str

    @classmethod
    def named_in(cls, *references: object) -> "JobsFile":
        parts = [isinstance(each, str) and REFERENCE.fullmatch(each) for each in references if each]
        if len(files := {part and part[1] for part in parts}) != 1 or not all(files):
            raise UsageError(
                "Workers find code by name, in one file. Pass the combiner and the leaf as in "
                '"jobs.py:Report".'
            )
        return cls(str(files.pop()))

    @property
    def queue(self) -> str:
        return f"agent_turn:{Path(self.path).name}"

    @property
    def rescue_queue(self) -> str:
        """For units whose worker died. A worker takes one at a time, to tell which is to blame."""
        return f"{self.queue}:rescued"

    def source_hash(self) -> str:
        try:
            text = Path(self.path).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from error
        return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()

    def find(self, name: str) -> Any:
        return load(f"{self.path}:{name}")

    def types(self, names: Names) -> tuple[Any, Any]:
        """Those under which the items and the merged values cross."""
        if (part := result_type(combine := self.find(names.combine))) is ABSENT:
            raise UsageError(f"Annotate what {names.combine} returns, so that it can be sent.")
        value = gathered_type(part) if as_merge(combine).finishes else part
        if names.item_type:
            return self.find(names.item_type), value
        return argument_type(self.find(names.leaf)) if names.leaf else value, value
