"""What of a folder never reaches a model, whether through a tool, the command or an index.

That is a file of credentials, told by its well-known name or by the private key in it, and whatever
git ignores.
"""

import functools
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from agent_turn._threads import load
from agent_turn.tools._files.bounded import (
    CALL_SECONDS,
    Deadline,
    Globs,
    NotText,
    Pattern,
    read_lines,
)
from agent_turn.tools._files.folder import Folder
from agent_turn.tools._toolbox import ToolError

# How the path of each ends, in at most three parts. A star stands for any part of a name.
NAMES = {
    "a repository's addresses and deleted secrets": ".git .hg .svn",
    "a project's secrets": """
        .env* *.env .flaskenv .dev.vars* local.settings.json .secret .secrets
        secrets.json secrets.yaml secrets.yml secrets.toml secrets.ini secrets.txt""",
    "keys, and stores of keys and passwords": """
        .ssh .ssh/* id_rsa* id_dsa* id_ecdsa* id_ed25519* .gnupg .gnupg/* .password-store
        *.pem *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.keytab *.kdbx *.ovpn *.keychain
        *.keychain-db .local/share/keyrings .local/share/python_keyring sops/age""",
    "logins of servers and databases": """
        .netrc _netrc .authinfo .git-credentials .config/git/credentials .htpasswd
        .pgpass pgpass.conf .my.cnf .mylogin.cnf""",
    "logins of package registries": """
        .npmrc .yarnrc .yarnrc.yml .pypirc pip.conf pip.ini pypoetry/auth.toml .dockercfg
        .docker/config.json containers/auth.json *composer/auth.json .gem/credentials
        .cargo/credentials* .m2/settings*.xml .gradle/gradle.properties .bundle/config
        *huggingface/token huggingface/stored_tokens""",
    "logins of clouds and other services": """
        .aws .aws/* .azure .azure/* .oci .oci/* .kube .kube/* kubeconfig *.kubeconfig
        .config/gcloud .config/gh .config/hub .config/glab-cli .config/doctl
        .s3cfg .boto .databrickscfg .vault-token .vault_pass* rclone.conf kaggle.json token.json
        .codex/auth.json .dbt/profiles.yml .snowflake/*.toml .snowsql/config
        *credentials.json *credentials.csv client_secret*.json *accessKeys.csv rootkey.csv
        *.tfstate *.tfstate.* *.tfvars *.tfvars.json .terraformrc credentials.tfrc.json""",
    "passwords that were typed into a shell": ".*_history",
}

_ANY_NAME = "|".join(map(re.escape, " ".join(NAMES.values()).split())).replace(r"\*", "[^/]*")
_BACKUP = r"~|\.bak|\.backup|\.old|\.orig|\.save"
_KNOWN_PATH = rf"(?i)/(?:{_ANY_NAME})(?:{_BACKUP})?\Z"
_PRIVATE_KEY = rb"(?s)PRIVATE KEY( BLOCK)?-----.{0,200}?[A-Za-z0-9+/]{60}"
_START_BYTES = 4096

IGNORED = "ignored by git"


def is_credential(path: Path) -> bool:
    """`path` is absolute, so that `.config/gh` is known from inside `.config` too."""
    return bool(re.search(_KNOWN_PATH, "/".join(("", *path.parts[-3:])))) or _holds_key(path)


def _holds_key(path: Path) -> bool:
    """An SSH key or a service account's key can have any name."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return bool(re.search(_PRIVATE_KEY, file.read(_START_BYTES)))
    return False


class Hidden:
    """A folder's rules. Make one for each walk, since it reads each .gitignore only once."""

    def __init__(self, folder: Folder) -> None:
        self._root = Path(folder.path)
        self._hide = Globs(folder.hide, ignore_case=True)
        self._show = Globs(folder.show, ignore_case=True)
        self._git = GitIgnores(self._root) if folder.gitignore else None

    def why(self, path: Path, is_folder: bool) -> str | None:
        """Why an absolute path is hidden, if it is. Ask about the folders that lead to it first."""
        inside = path.relative_to(self._root)
        if self._hide.match(inside, is_folder):
            return "hidden"
        if self._show.match(inside, is_folder):
            return None
        if is_credential(path):
            return "may hold credentials"
        return IGNORED if self._git and self._git.ignoring(path, is_folder) else None


def is_link(path: Path) -> bool:
    """Whether an absolute path leads elsewhere, as a symbolic link or a Windows junction does."""
    return Path(os.path.realpath(path)) != path if os.path.isdir(path) else path.is_symlink()


class GitIgnores:
    """The rules that bear on `root`, from the top of its repository down."""

    def __init__(self, root: Path) -> None:
        self._top = next(filter(_is_repository, (root, *root.parents)), root)
        self._files: dict[Path, list[_RuleFile]] = {}
        # Whoever names an ignored folder means it to be read, so the rules that ignore it go.
        while root != self._top and (found := self.ignoring(root, True)):
            file, rule = found
            file.drop(rule)

    def ignoring(self, path: Path, is_folder: bool) -> "tuple[_RuleFile, str] | None":
        """The file and rule that ignore `path` itself, whatever holds for the folders above it."""
        for file in self._files_for(path.parent):
            if rule := file.last_match(path, is_folder):
                return None if rule.startswith("!") else (file, rule)
        return None

    def _files_for(self, folder: Path) -> "list[_RuleFile]":
        """In order of precedence."""
        if folder not in self._files:
            paths = [folder / ".gitignore"]  # As in git, this one is never read through a link.
            if _is_repository(folder):
                excludes = _git_folder(folder) / "info/exclude", _global_excludes(folder)
                paths += [Path(os.path.realpath(path)) for path in excludes]
            own = [_RuleFile(path, folder) for path in paths if os.path.isfile(path)]
            self._files[folder] = own + (
                [] if folder == self._top else self._files_for(folder.parent)
            )
        return self._files[folder]


class _RuleFile:
    """The rules of one file, which are about the paths under `base`."""

    def __init__(self, path: Path, base: Path) -> None:
        self._depth = len(base.parts)
        self._rules = tuple(_lines(path))
        # Where the file system ignores case, so does git, and any spelling opens an ignored file.
        self._ignore_case = os.path.exists(path.with_name(path.name.swapcase()))

    def drop(self, rule: str) -> None:
        self._rules = tuple(other for other in self._rules if other != rule)

    def last_match(self, path: Path, is_folder: bool) -> str | None:
        pattern = _compiled(self._rules, is_folder, self._ignore_case)
        match = pattern.search("/".join(path.parts[self._depth :]))
        return self._rules[int(match.lastgroup[1:])] if match else None


@functools.lru_cache(maxsize=256)
def _compiled(rules: tuple[str, ...], for_folders: bool, ignore_case: bool) -> Pattern:
    """One timed pattern, in which the group `g3` matches if rule 3 is the last that does."""
    groups = [
        f"(?P<g{index}>{source})"
        for index, rule in enumerate(rules)
        if (source := _translated(rule, for_folders))
    ]
    return Pattern(f"(?s)^(?:{'|'.join([*reversed(groups), '(?!)'])})", ignore_case=ignore_case)


def _translated(rule: str, for_folders: bool) -> str | None:
    """The regular expression of a rule. None for a comment, and for what git cannot parse."""
    if rule.rstrip().endswith("/"):
        if not for_folders:
            return None
        rule = rule.rstrip().removesuffix("/")
    translate = load("pathspec.patterns.gitignore.spec").GitIgnoreSpecPattern.pattern_to_regex
    with suppress(ValueError, ToolError):
        # pathspec would end a bracket at the first ] of [[:digit:]], so that one goes in disguise.
        source, _ = translate(re.sub(r"(\[:\w+:)\]", "\\1\0", rule))
        if source:
            # Its one named group lets a rule match all under a folder too. Git asks step by step.
            source = re.sub(r"\(\?P<\w+>/\)", "(?!)", source).replace("\0", "]")
            Pattern(source)
            return str(source)
    return None


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _git_folder(repository: Path) -> Path:
    """In a worktree or a submodule, .git is a file that says where the folder is."""
    folder = repository / ".git"
    for line in _lines(folder)[:1]:
        folder = repository / line.removeprefix("gitdir: ")
    return folder.joinpath(*_lines(folder / "commondir")[:1])


def _global_excludes(repository: Path) -> Path:
    """Only git knows all the files that can set core.excludesFile."""
    command = ["git", "-C", str(repository), "config", "--path", "core.excludesFile"]
    with suppress(OSError):  # Git is not installed.
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=CALL_SECONDS
        )
        if name := os.fsdecode(answer.stdout).strip():
            return repository / name
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")


def _lines(path: Path) -> list[str]:
    with suppress(OSError, NotText):
        return list(read_lines(path, None, Deadline()))
    return []
