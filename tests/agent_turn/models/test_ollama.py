"""A real server: Ollama on loopback, with the embedded model's weights."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agent_turn import ContextOverflow, LiteLLM, OpenAIServer, ProviderError, Turn, scope
from combinators import Sum, fold

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 512
TOO_LONG = "The lamp is lit. " * 400


class Lamp(BaseModel):
    colour: Literal["red", "green"]
    lit: bool


class Log(BaseModel):
    """Merge these logs."""

    ships: Annotated[int, Sum]
    weather: Annotated[str, Field(max_length=12)]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    if not (program := shutil.which("ollama")):
        pytest.skip("ollama is not on PATH: conda-forge has it")
    hub = pytest.importorskip("huggingface_hub", reason="the local extra is not installed")
    if not isinstance(weights := hub.try_to_load_from_cache(REPO, "model.safetensors"), str):
        pytest.skip(f"{REPO} is not downloaded: run make demo")
    home = tmp_path_factory.mktemp("ollama")
    shutil.copytree(Path(weights).parent, home / "weights")  # Ollama follows no links.
    # Left to itself it counts the host's cores, and crawls in a container that has fewer.
    (home / "Modelfile").write_text("FROM ./weights\nPARAMETER num_thread 1\n")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        host, port = free.getsockname()
    settings = {"HOST": f"{host}:{port}", "NO_CLOUD": "1", "CONTEXT_LENGTH": str(CONTEXT)}
    environment = os.environ | {f"OLLAMA_{name}": value for name, value in settings.items()}
    options = {"env": environment | {"HOME": str(home)}, "cwd": home, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([program, "serve"], stderr=subprocess.DEVNULL, **options) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex((host, port)) == 0:
                        break
                time.sleep(0.1)
            subprocess.run([program, "create", "smol"], check=True, timeout=300, **options)
            yield f"http://{host}:{port}"
        finally:
            server.terminate()
    shutil.rmtree(home)


@pytest.fixture
def native(address, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_BASE", address)  # litellm also asks it about the model.
    return lambda **options: LiteLLM("ollama_chat/smol", api_base=address, temperature=0, **options)


@pytest.fixture(params=["LiteLLM", "OpenAIServer"])
def model(request, native, address):
    if request.param == "LiteLLM":
        return native(mode="json_schema")
    return OpenAIServer("smol", base_url=f"{address}/v1", temperature=0, mode="json_schema")


def ask(model, text="The red lamp is lit.", output=Lamp, **options):
    return Turn(str, output, instructions="Describe the lamp.", model=model, **options)(text)


async def test_a_model_without_tools_is_pointed_at_the_mode(native):
    with pytest.raises(ProviderError, match='mode="json_schema"') as caught:
        await ask(native())
    assert (caught.value.fatal, caught.value.telemetry.usage.requests) == (True, 1)


async def test_a_model_that_cannot_reason_says_so(native):
    with pytest.raises(ProviderError, match="cannot reason"):
        await ask(native(mode="json_schema"), reasoning="minimal")


async def test_a_streamed_turn(model):
    result = await ask(model, stream=True, reasks=0).result()
    assert result.telemetry.partial.colour == result.value.colour
    assert result.telemetry.usage.input_tokens > result.telemetry.usage.output_tokens > 5


async def test_a_fold(model):
    logs = [Log(ships=n, weather=weather) for n, weather in enumerate(["fog", "rain", "fog"], 1)]
    with scope(model=model):
        result = await fold(logs, Log).result()
    assert (result.value.ships, result.telemetry.usage.requests) == (6, 1)


async def test_the_native_route_refuses_to_cut(native):
    with pytest.raises(ContextOverflow, match=r"does not fit.*num_ctx"):
        await ask(native(mode="json_schema"), TOO_LONG)


async def test_a_cut_on_the_openai_route_is_noticed(address):
    model = LiteLLM("openai/smol", api_base=f"{address}/v1", api_key="unused", mode="json_schema")
    with pytest.raises(ContextOverflow, match=f"read only {CONTEXT} tokens.*OLLAMA_CONTEXT_LENGTH"):
        await ask(model, TOO_LONG, max_output_tokens=1)
