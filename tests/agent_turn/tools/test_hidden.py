"""What of a folder stays away from the model, through the tools, the command and the index."""

import os
import subprocess
from pathlib import Path

import pytest
from cli_fixtures import cli  # noqa: F401
from folders import SKILL, use, write
from tool_calls import call, outcome

from agent_turn.tools import Folder
from combinators.recipes import KeywordIndex

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "A" * 70
CREDENTIALS = [
    *["id_rsa", "keys/ID_ED25519", ".ssh/config", "tls/Site.PEM", "tls/site.key", "a.p12"],
    *[".aws/credentials", ".npmrc", ".NetRC", ".pypirc", ".git-credentials", ".pgpass"],
    *["prod.tfstate", "prod.tfstate.backup", "prod.tfvars", ".kube/config", ".npmrc.bak"],
    *[".docker/config.json", "home/.config/gh/hosts.yml", ".streamlit/secrets.toml"],
    *["ci_accessKeys.csv", ".bash_history", ".env", ".netrc~"],
]
ORDINARY = [".github/workflows/ci.yml", ".docker/Dockerfile", "credentials/keys.py", "secrets.py"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "repository")
    return tmp_path / "repository"


def git(folder, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *author, *arguments], cwd=folder, check=True, capture_output=True)


def mark(root, *names):
    write(root, dict.fromkeys(names, "MARK"))


async def found(cwd):
    lines = (await use(cwd, "grep", pattern="MARK")).splitlines()
    return {line.partition(":")[0] for line in lines}


async def test_credentials_are_hidden_and_other_files_are_not(tmp_path):
    mark(tmp_path, *CREDENTIALS, *ORDINARY)
    account = '{"private_key": "' + KEY.replace("\n", "\\n") + '", "id": "MARK"}'
    write(tmp_path, {"deploy": f"{KEY}\nMARK", "project-1a2b.json": account})
    write(tmp_path, {"guide.md": "MARK: a key starts with -----BEGIN PRIVATE KEY-----."})
    assert await found(tmp_path) == {*ORDINARY, "guide.md"}
    calls = [call("read", path=name) for name in [*CREDENTIALS, "deploy"]]
    assert all(one.endswith("hidden or ignored.") for one in await outcome(calls, cwd=tmp_path))
    for inside in ("home/.config", ".aws"):
        assert await use(tmp_path / inside, "grep", pattern="MARK") == "No matches."


async def test_hide_adds_to_the_defaults_and_show_makes_exceptions(tmp_path):
    mark(tmp_path, ".env", "id_rsa", "ca.pem", "own.pem", "Drafts/a", "a.log", "b")
    write(tmp_path, {".gitignore": "*.log"})
    assert await found(Folder(tmp_path, hide=["drafts/"])) == {"b"}
    folder = Folder(tmp_path, hide=["own.*"], show=["*.pem", "a.log"])
    assert await found(folder) == {"Drafts/a", "a.log", "b", "ca.pem"}


async def test_a_subfolder_has_the_rules_of_its_repository(repository, home):
    names = ["top", "anchored", "middle", "excluded", "personal", "kept", "beyond", "plain"]
    mark(repository / "a/b", *names)
    rules = {".gitignore": "top\n/a/b/anchored\n/plain\nkept", "a/.gitignore": "b/middle\n!kept"}
    write(repository, rules | {".git/info/exclude": "excluded", "../.gitignore": "beyond"})
    write(home, {".config/git/ignore": "personal"})
    assert await found(repository / "a/b") == {"kept", "beyond", "plain"}
    assert await found(Folder(repository / "a/b", gitignore=False)) == set(names)

    write(home, {"dotfiles/ignore": "plain", ".gitconfig": "[core]\nexcludesFile = ~/link"})
    (home / "link").symlink_to("dotfiles/ignore")
    assert await found(repository / "a/b") == {"kept", "beyond", "personal"}


async def test_a_worktree_and_an_inner_repository_have_their_excludes(repository, tmp_path):
    git(repository, "commit", "--allow-empty", "-m", "Start")
    git(repository, "worktree", "add", "../tree")
    write(repository, {".git/info/exclude": "excluded"})
    mark(tmp_path, "tree/a/excluded", "tree/a/plain", "repository/excluded")
    assert await found(tmp_path / "tree/a") == {"plain"}
    assert await found(tmp_path) == {"tree/a/plain"}


async def test_the_rules_hold_without_git_itself(repository, monkeypatch):
    mark(repository, "a/excluded", "a/plain")
    write(repository, {".git/info/exclude": "excluded"})
    monkeypatch.setenv("PATH", "")
    assert await found(repository / "a") == {"plain"}


@pytest.mark.parametrize("rule", ["data/", "data/**", "*"])
async def test_an_ignored_folder_that_is_named_keeps_the_other_rules(repository, rule):
    mark(repository, "data/2024/a.txt", "data/2024/a.log")
    write(repository, {".gitignore": f"*.log\n{rule}"})
    assert await found(repository / "data/2024") == {"a.txt"}


async def test_rules_ignore_case_where_the_file_system_does(tmp_path):
    mark(tmp_path, "PRIVATE", "plain")
    write(tmp_path, {".gitignore": "private"})
    if not (tmp_path / ".GITIGNORE").exists():
        assert await found(tmp_path) == {"PRIVATE", "plain"}
        os.link(tmp_path / ".gitignore", tmp_path / ".GITIGNORE")
    assert await found(tmp_path) == {"plain"}


async def test_the_encoding_of_the_files_is_not_that_of_the_rules(tmp_path):
    mark(tmp_path, "privé", "plain")
    write(tmp_path, {".gitignore": "privé"})
    assert await found(Folder(tmp_path, encoding="cp1252")) == {"plain"}


async def test_a_skill_hides_the_same(repository):
    mark(repository / "birds", "id_rsa", "local.txt", "terns.txt")
    write(repository, {"birds/SKILL.md": SKILL, ".gitignore": "local.txt\n*.md"})
    listing = await outcome([call("read_skill", name="birds", path=".")], skills=repository)
    assert listing == ["SKILL.md\nterns.txt"]


def test_the_command_and_the_index_hide_the_same(repository, cli):  # noqa: F811
    notes = repository / "notes"
    mark(notes, "plain.md", "private.md", "credentials.csv")
    write(repository, {".gitignore": "private.md", "notes/key.txt": f"{KEY}\nMARK"})

    def sources(*arguments):
        return [Path(one["source"]).name for one in cli("read", "--json", *arguments).json]

    assert sources(str(notes)) == ["plain.md"]
    assert sources(str(notes), "--no-gitignore") == ["plain.md", "private.md"]
    assert sources(str(notes / "private.md")) == ["private.md"]
    assert [one.source for one in KeywordIndex.of_folder(notes)("mark")] == ["plain.md"]
    assert len(KeywordIndex.of_folder(notes, gitignore=False)("mark")) == 2

    write(repository, {".gitignore": "notes/*"})
    ended = cli("read", str(notes))
    assert "pass --no-gitignore" in ended.error
    assert f"(ignored by git): {notes / 'plain.md'}" in ended.err
    assert f"(may hold credentials): {notes / 'credentials.csv'}" in ended.err


async def test_a_junction_leads_no_search_out_of_its_folder(tmp_path, monkeypatch):
    """On Windows, realpath follows a junction, but nothing calls it a symbolic link."""
    mark(tmp_path, "in/plain.txt", "out/other.txt")
    (tmp_path / "in/junction").symlink_to(tmp_path / "out")
    monkeypatch.setattr(os.path, "islink", lambda path: False)
    monkeypatch.setattr(Path, "is_symlink", lambda path: False)
    assert await found(tmp_path / "in") == {"plain.txt"}
    assert [one.source for one in KeywordIndex.of_folder(tmp_path / "in")("mark")] == ["plain.txt"]
