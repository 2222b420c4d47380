"""From what the user named to a model."""

import os

from agent_turn._errors import UsageError
from agent_turn.models._identity.bookkeeping import settings_of
from agent_turn.models._identity.describe import own_identity
from agent_turn.models._protocol import Model, ModelBase, Reply, Request

NO_MODEL = """\
No model is named. Pass model=, create the run inside scope(model=...), or set one of these:
  export AGENT_TURN_MODEL=anthropic/claude-haiku-4-5                 # hosted: needs its API key
  export AGENT_TURN_MODEL=ollama_chat/qwen3                          # Ollama, on this machine
  export AGENT_TURN_MODEL=local/HuggingFaceTB/SmolLM2-135M-Instruct  # embedded: the local extra"""


def as_model(model: Model | str | None) -> ModelBase:
    """The given model, else the one that $AGENT_TURN_MODEL names."""
    if model is None:
        model = os.environ.get("AGENT_TURN_MODEL", "")
    if isinstance(model, str):
        return _named(model.strip())
    if isinstance(model, type) or not callable(getattr(model, "request", None)):
        raise UsageError(f"A model is a name or an object with a request method, not {model!r}.")
    if not isinstance(model, ModelBase):
        return _Custom(model)
    if not isinstance(getattr(model, "name", None), str):
        raise UsageError(
            f"{type(model).__name__} has no name, which a ModelBase needs. Give the class one, as "
            'in name = "my-model", or call super().__init__() if that sets it.'
        )
    return model


def as_given(model: ModelBase) -> Model:
    """The user's own object."""
    return model._model if isinstance(model, _Custom) else model


def _named(name: str) -> ModelBase:
    if not name:
        raise UsageError(NO_MODEL)
    if name.startswith("local/"):
        from agent_turn.models._local.model import Local

        return Local(name.removeprefix("local/"))
    from agent_turn.models._litellm.model import LiteLLM

    return LiteLLM(name)


class _Custom(ModelBase):
    """Gives the defaults to a model that has only `request`."""

    def __init__(self, model: Model) -> None:
        self.name = str(getattr(model, "name", type(model).__name__))
        self._model = model

    def identity(self) -> object:
        identity = own_identity(self._model)
        return identity() if identity else settings_of(self._model)

    async def request(self, request: Request) -> Reply:
        return await self._model.request(request)
