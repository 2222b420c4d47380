"""Answer a question from the files in a folder: python tools.py FOLDER QUESTION"""

import sys
from datetime import date
from pathlib import Path

from pydantic import BaseModel, Field

from agent_turn import Turn


class Finding(BaseModel):
    answer: str
    path: str = Field(description="The file that shows the answer.")


def days_between(start: date, end: date) -> int:
    """Subtract two dates that you have already read in a file."""
    return (end - start).days


def main(folder: Path, question: str) -> None:
    def cites_a_file(question: str, finding: Finding) -> None:
        if not (folder / finding.path).is_file():
            raise ValueError(f"there is no file {finding.path}")

    look_up = Turn(
        str,
        Finding,
        instructions="Answer the question from the files. List the folder first, and read a file.",
        cwd=folder,  # Adds read, grep, find and ls.
        tools=[days_between],
        max_steps=10,
        validate=cites_a_file,
    )
    finding = look_up(question).wait()
    print(f"{finding.answer} ({finding.path})")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
