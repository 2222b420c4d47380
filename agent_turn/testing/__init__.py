"""Fake models, for tests and benchmarks. The library never falls back to one."""

from agent_turn.testing._invent import invent
from agent_turn.testing._models import FunctionModel, RandomModel, ScriptedModel

__all__ = ["FunctionModel", "RandomModel", "ScriptedModel", "invent"]
