"""Answer a question from the files in a folder: python 07_tools.py FOLDER QUESTION"""

import sys
from datetime import date
from pathlib import Path

from pydantic import BaseModel, Field

from agent_turn import Turn


class Finding(BaseModel):
    path: str = Field(description="The file that you read.")
    copied_line: str = Field(min_length=1, description="The most telling line of that file.")
    answer: str


def days_between(start: date, end: date) -> int:
    """Subtract two dates that you have already read in a file."""
    return (end - start).days


def main(folder: Path, question: str) -> None:
    def line_of(finding: Finding) -> int:
        """A model copies better than it counts, so code finds the line."""
        path = (folder / finding.path).resolve()
        if not (path.is_relative_to(folder.resolve()) and path.is_file()):
            raise ValueError(f"there is no file {finding.path}")
        before, found, _ = path.read_text(encoding="utf-8").partition(finding.copied_line.strip())
        if not found:
            raise ValueError(f"copied_line must be the text of one line of {finding.path}")
        return before.count("\n") + 1

    def is_true_quote(question: str, finding: Finding) -> None:
        line_of(finding)

    look_up = Turn(
        str,
        Finding,
        instructions="Answer the question from the files, and copy a line that you used.",
        cwd=folder,  # Adds read, grep, find and ls.
        tools=[days_between],
        max_steps=10,
        validate=is_true_quote,
    )
    finding = look_up(question).wait()
    print(f"{finding.answer} ({finding.path}:{line_of(finding)})")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
