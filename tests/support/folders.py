"""Making files, and calling the tools that read them."""

from tool_calls import call, outcome


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


async def use(cwd, tool, **arguments):
    (result,) = await outcome([call(tool, **arguments)], cwd=cwd)
    return result


SKILL = "---\nname: birds\ndescription: >\n  How to\n  count birds.\n---\nSee notes/terns.md."
