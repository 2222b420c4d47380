"""From a turn's options to its tools, and to what its prompt says about them."""

from collections.abc import Callable, Iterable

from agent_turn._sending.meter import TIMEOUT
from agent_turn._turn.loop import NOTES_GUIDE
from agent_turn._turn.settings import Settings
from agent_turn.tools._files.folder import Folder
from agent_turn.tools._files.tools import Files
from agent_turn.tools._skills import Skills
from agent_turn.tools._toolbox import Tool, Toolbox

_FOLDER = (
    "You have a working folder, and have not seen its files yet. `ls` lists them, `grep` finds the "
    "lines that hold a word, and `read` shows one."
)


def equip(
    given: Iterable[Callable[..., object] | Tool], settings: Settings
) -> tuple[Toolbox, list[str]]:
    functions, guides = list(given), []
    if (cwd := settings.cwd) is not None:
        # They stand first, since a small model reaches for the first tool that looks right.
        functions[:0] = Files(cwd if isinstance(cwd, Folder) else Folder(cwd)).tools()
        guides.append(_FOLDER)
    if settings.skills:
        skills = Skills(settings.skills)
        functions.append(skills.read_skill)
        guides.append(skills.prompt())
    if settings.compact:
        guides.append(NOTES_GUIDE)
    return Toolbox(functions, settings.output_tool, settings.timeout or TIMEOUT), guides
