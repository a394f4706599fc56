"""`ssh=`: a user on each node, and a way in."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from airflow_mltrain.launcher.protocol.requirements import as_text
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.public_keys import check_whole, looks_like_one
from airflow_mltrain.model.secrets import SecretRef, parse_reference

PORT = 22

_FIELDS = {"user", "public_key", "password", "allow_from"}


@dataclass(frozen=True)
class Ssh:
    user: str
    public_key: str | None
    password: SecretRef | None
    allow_from: str

    @property
    def summary(self) -> Json:
        key = self.public_key and fingerprint(self.public_key.split()[:2])
        password = self.password and str(self.password)
        return {"user": self.user, "key": key, "password": password, "allow_from": self.allow_from}

    def commands(self) -> list[str]:
        """A pool's user account has no field for a public key, so the start task installs it."""
        if not self.public_key:
            return []
        return [
            f'keys=$(getent passwd {self.user} | cut -d: -f6)/.ssh && [ "$keys" != /.ssh ] && '
            f"mkdir -p \"$keys\" && printf '%s\\n' {shlex.quote(self.public_key)} "
            f'> "$keys/authorized_keys" && chmod -R go= "$keys" && chown -R {self.user} "$keys"'
        ]

    def endpoint(self) -> Json:
        """Batch no longer opens the port by itself."""
        rules = [{"priority": 150, "access": "allow", "sourceAddressPrefix": self.allow_from}]
        if self.allow_from != "*":
            rules.append({"priority": 151, "access": "deny", "sourceAddressPrefix": "*"})
        return {
            "name": "ssh",
            "protocol": "tcp",
            "backendPort": PORT,
            "frontendPortRangeStart": 15000,
            "frontendPortRangeEnd": 15999,
            "networkSecurityGroupRules": rules,
        }


def parse(given: Mapping[str, object]) -> Ssh:
    if (
        given.keys() - _FIELDS
        or "user" not in given
        or not given.keys() & {"public_key", "password"}
    ):
        fault = "needs user, and public_key or password, and may have allow_from."
        fix = "Write it like {'user': 'me', 'public_key': '~/.ssh/id_ed25519.pub'}."
        raise BadArgument("ssh", sorted(given), fault, fix)
    user = str(given["user"])
    if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,19}", user) or user == "root":
        fix = "Use up to 20 lower-case letters, digits, '-' and '_'."
        raise BadArgument("ssh['user']", user, "is not a name for a new user.", fix)
    if (allow_from := str(given.get("allow_from", "*")).strip()) in ("", "None"):
        fix = "Give an address or a range. For any address, write '*'."
        raise BadArgument("ssh['allow_from']", allow_from, "is empty.", fix)
    return Ssh(
        user,
        _public_key(str(given["public_key"]).strip()) if "public_key" in given else None,
        parse_secret("ssh['password']", given["password"]) if "password" in given else None,
        allow_from,
    )


def parse_secret(name: str, value: object) -> SecretRef:
    if not (reference := parse_reference(name, value)).is_airflows:
        fix = "Write 'variable:KEY' or 'connection:ID.password'."
        raise BadArgument(name, str(reference), "cannot be read from Azure Batch.", fix)
    return reference


def _public_key(value: str) -> str:
    try:
        key = value if looks_like_one(value) else as_text(Path(value).expanduser().read_bytes())
    except (OSError, ValueError):
        key = ""
    if not looks_like_one(key := key.strip()):
        # It may be the private key.
        fault = "is not a public key, or the path of a file with one."
        fix = "Give the .pub file."
        raise BadArgument("ssh['public_key']", value if value.endswith(".pub") else "…", fault, fix)
    check_whole("ssh['public_key']", key)
    return key
