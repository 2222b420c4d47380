"""Skills: the prompt lists them, and the model reads one when it needs it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from agent_turn._errors import UsageError
from agent_turn._threads import load
from agent_turn.tools._files.folder import Folder, SkillsOption
from agent_turn.tools._files.tools import Count, Files, View
from agent_turn.tools._toolbox import ToolError

SKILL = "SKILL.md"
_LONGEST = {"name": 64, "description": 1024}
_GUIDE = "When one of these skills fits the task, first call `read_skill` and do as it says."


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: Folder


class Skills:
    def __init__(self, option: SkillsOption) -> None:
        places = [option] if isinstance(option, str) or not isinstance(option, Sequence) else option
        self._skills: dict[str, Skill] = {}
        for folder in dict.fromkeys(folder for place in places for folder in _folders(place)):
            skill = _load(folder)
            if (other := self._skills.setdefault(skill.name, skill)) is not skill:
                raise UsageError(
                    f"The skills in {other.folder.path} and {folder.path} are both named "
                    f"{skill.name}. Rename one."
                )

    def prompt(self) -> str:
        listed = (f"- {skill.name}: {skill.description}" for skill in self._skills.values())
        return "\n".join([_GUIDE, *listed])

    def read_skill(self, name: str, path: str = SKILL, offset: Count = 1) -> str:
        """Read a skill's instructions, or another `path` in its folder. A folder is listed."""
        if not (skill := self._skills.get(name)):
            raise ToolError(f"There is no skill {name!r}. There are: {', '.join(self._skills)}.")
        view, files = View(skill.folder), Files(skill.folder)
        return files.ls(path) if view.is_folder(view.locate(path)) else files.read(path, offset)


def _folders(place: str | os.PathLike[str]) -> list[Folder]:
    root = Path(Folder(place).path)
    files = [root / SKILL] if (root / SKILL).exists() else sorted(root.glob(f"*/{SKILL}"))
    if not files:
        raise UsageError(f"There is no {SKILL} in {place}, or in any folder directly in it.")
    return [Folder(file.parent, show=[f"/{SKILL}"]) for file in files]


def _load(folder: Folder) -> Skill:
    view, yaml = View(folder), load("yaml")

    def refused(cause: str) -> UsageError:
        return UsageError(
            f"{Path(folder.path, SKILL)} is not a skill: {cause.rstrip('.')}. It must begin with "
            "YAML that gives a name and a description, between two lines of ---."
        )

    try:
        first, *rest = [line.rstrip() for line in view.lines(view.locate(SKILL))] or [""]
        if first != "---" or "---" not in rest:
            raise refused("it has no front matter")
        # BaseLoader builds only strings, lists and dicts, so a skill may be named 2048.
        matter = yaml.load("\n".join(takewhile("---".__ne__, rest)), yaml.BaseLoader)
    except (ToolError, OSError, yaml.YAMLError) as error:
        raise refused(" ".join(str(error).split())) from error
    fields = []
    for key, longest in _LONGEST.items():
        value = matter.get(key) if isinstance(matter, dict) else None
        if not isinstance(value, str) or not 0 < len(value.strip()) <= longest:
            raise refused(f"its {key} must be a text of 1 to {longest} characters")
        fields.append(" ".join(value.split()))
    name, description = fields
    return Skill(name, description, folder)
