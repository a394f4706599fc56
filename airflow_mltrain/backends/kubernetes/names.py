"""Kubernetes' rules for names, labels and annotations, checked before anything is created."""

import re
from collections.abc import Callable, Mapping

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.units import matching

_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_WORD_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_ANNOTATIONS_LIMIT = 240 * 2**10


def _name(pattern: str, longest: int, rule: str) -> Callable[[str, object], str]:
    fix = f"Use up to {longest} {rule}."
    return matching(f"(?=.{{1,{longest}}}$){pattern}", "is not a legal name in Kubernetes.", fix)


short_name = _name(_LABEL, 63, "lower-case letters, digits and '-'")
"""The name of a namespace or a volume."""
object_name = _name(_SUBDOMAIN, 253, "lower-case letters, digits, '-' and '.'")
secret_key = _name(r"[A-Za-z0-9._-]+", 253, "letters, digits, '-', '_' and '.'")


def qualified_name(name: str, value: object) -> str:
    """The key of a label or an annotation, or the name of a resource."""
    prefix, slash, word = str(value).rpartition("/")
    has_bad_prefix = slash and not (len(prefix) <= 253 and re.fullmatch(_SUBDOMAIN, prefix))
    if not isinstance(value, str) or has_bad_prefix or not re.fullmatch(_WORD, word):
        fix = f"Use {_WORD_RULE}, after an optional 'domain/'."
        raise BadArgument(name, value, "is not a legal key in Kubernetes.", fix)
    return value


def label_value(name: str, value: str) -> str:
    if value and not re.fullmatch(_WORD, value):
        raise BadArgument(name, value, "is not a legal label in Kubernetes.", f"Use {_WORD_RULE}.")
    return value


def labels(name: str, value: object) -> dict[str, str]:
    return {key: label_value(f"{name}[{key!r}]", text) for key, text in _texts(name, value).items()}


def annotations(name: str, value: object) -> dict[str, str]:
    texts = _texts(name, value)
    if sum(len(f"{key}{text}".encode()) for key, text in texts.items()) > _ANNOTATIONS_LIMIT:
        raise BadArgument(name, list(texts), "hold over 240 KiB together.", "Shorten them.")
    return texts


def _texts(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise BadArgument(name, value, "is not a dict.", "Write it like {'team': 'vision'}.")
    texts = {}
    for key, item in value.items():
        if not isinstance(item, str | int | float):
            raise BadArgument(f"{name}[{key!r}]", item, "is not text.", "Put it in quotes.")
        texts[qualified_name(name, key)] = (
            str(item).lower() if isinstance(item, bool) else str(item)
        )
    return texts
