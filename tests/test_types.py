import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent


def test_a_type_checker_infers_every_result_and_rejects_mistakes():
    command = [sys.executable, "-m", "mypy", "--strict", *(TESTS / "types").glob("*.py")]
    checked = subprocess.run(command, cwd=TESTS.parent, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
