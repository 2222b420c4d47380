"""Telling a file of credentials, by its well-known name or by the private key in it."""

import os
import re
from contextlib import suppress
from pathlib import Path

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


def is_credential(path: Path) -> bool:
    """`path` is absolute, so that `.config/gh` is known from inside `.config` too."""
    return bool(re.search(_KNOWN_PATH, "/".join(("", *path.parts[-3:])))) or _holds_key(path)


def _holds_key(path: Path) -> bool:
    """An SSH key or a service account's key can have any name."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return bool(re.search(_PRIVATE_KEY, file.read(_START_BYTES)))
    return False
