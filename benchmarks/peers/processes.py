"""The server and the contenders as processes, each with a clean environment."""

import importlib.util
import json
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
QUIET = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_MODE": "PRODUCTION",
    "PYTHON_DOTENV_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "NO_PROXY": "127.0.0.1",
    # DocETL counts tokens with tiktoken, which would download what litellm ships.
    "TIKTOKEN_CACHE_DIR": str(
        Path(importlib.util.find_spec("litellm").origin).parent / "litellm_core_utils/tokenizers"
    ),
}

Figures = dict[str, float]


@contextmanager
def process(python: str, script: str, *arguments: object) -> Iterator[Callable[..., str]]:
    """Gives a function that sends the script a line, if any, and returns its next one."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            [python, HERE / script, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=home,
            env=QUIET | {"HOME": home},
        )

        def ask(line: object = None) -> str:
            if line is not None and child.poll() is None:
                print(line, file=child.stdin, flush=True)
            if answer := child.stdout.readline():
                return answer.strip()
            log.seek(0)
            sys.exit(f"{script} {arguments[:2]} failed:\n{log.read()[-4000:]}")

        with child:
            try:
                yield ask
            finally:
                child.kill()


def next_round(server: str, **latency: float) -> Figures:
    """Set the server's latency, and return what it counted since the last call."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{server}/round", json.dumps(latency).encode(), timeout=10) as response:
        return json.load(response)
