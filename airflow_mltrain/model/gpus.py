"""One spelling of each kind of GPU, for every backend."""

from .units import matching

_NAME = matching(r"[A-Z0-9-]+", "is not a GPU's name.", "Write it like 'A100' or 'L4'.")


def parse_type(name: str, value: object) -> str:
    return _NAME(name, str(value).strip().upper())
