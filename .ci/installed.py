"""Run by check-install, away from the checkout: a fold through real turns, on a fake model."""

import sys
from pathlib import Path

from pydantic import BaseModel

import agent_turn
import combinators
import telemetry
from agent_turn.testing import FunctionModel


class Note(BaseModel):
    """Merge the notes."""

    text: str


for package in (agent_turn, combinators, telemetry):
    folder = Path(package.__path__[0])
    assert folder.is_relative_to(sys.prefix), f"{folder} is not the installed copy"
    assert (folder / "py.typed").exists(), f"{folder} has no py.typed"

model = FunctionModel(lambda request: Note(text="merged"))
with agent_turn.scope(model=model):
    merged = combinators.fold([Note(text=text) for text in "abcd"], Note, fan_in=2).wait()
assert (merged.text, len(model.requests)) == ("merged", 3)
