"""References to secrets. Only the reference is ever stored or shown."""

import re
from dataclasses import dataclass

from .errors import BadArgument

_SHAPES = {
    "variable": r".+",
    "connection": r".+?\.(password|login|host|schema|port|extra(\..+)?)",
    "k8s": r"[^/]+/[^/]+",
    "gsm": r"[\w/-]+",
}


@dataclass(frozen=True)
class SecretRef:
    kind: str
    """`variable` and `connection` are read on the worker, and `k8s` and `gsm` on the node."""
    target: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.target}"

    @property
    def is_airflows(self) -> bool:
        return self.kind in ("variable", "connection")


def parse_reference(name: str, value: object) -> SecretRef:
    kind, _, target = str(value).partition(":")
    if kind not in _SHAPES or not re.fullmatch(_SHAPES[kind], target):
        # What is not a reference may well be the secret itself.
        fix = "Write 'variable:KEY', 'connection:ID.password', 'k8s:SECRET/KEY' or 'gsm:NAME'."
        raise BadArgument(name, "…", "is not a reference to a secret.", fix)
    return SecretRef(kind, target)
