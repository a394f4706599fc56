"""The escape hatch: settings that are merged into a service's own request."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import BadArgument
from .formats import Json


def load(name: str, value: object, folder: Path) -> Json:
    """Take a dict, or read a JSON or YAML file whose path starts at `folder`."""
    found = _read(name, folder / value) if isinstance(value, str | os.PathLike) else value
    if not isinstance(found, Mapping):
        raise BadArgument(name, value, "is not a dict, or a JSON or YAML file that holds one.")
    try:
        # YAML reads a bare date as an object, and a request needs it as text.
        plain: Json = json.loads(json.dumps(found, default=lambda moment: moment.isoformat()))
    except (AttributeError, TypeError, ValueError):
        raise BadArgument(name, "…", "holds more than JSON can.", "Use plain values.") from None
    return plain


def _read(name: str, path: Path) -> object:
    import yaml

    try:
        # Both libraries work out from the bytes whether Windows saved the file as UTF-16.
        content = path.read_bytes()
        return json.loads(content) if path.suffix.lower() == ".json" else yaml.safe_load(content)
    except OSError as error:
        fix = "A relative path starts at the DAG file's folder."
        raise BadArgument(name, str(path), f"cannot be read: {error.strerror}.", fix) from None
    except (ValueError, yaml.YAMLError) as error:
        raise BadArgument(name, str(path), f"is not valid JSON or YAML: {error}") from None


def merge(request: Mapping[str, Any], overrides: Mapping[str, Any]) -> Json:
    """Merge dicts deeply, and lists of named things by name. A null removes its key."""
    merged = dict(request)
    for key, value in overrides.items():
        old = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif isinstance(old, Mapping) and isinstance(value, Mapping):
            merged[key] = merge(old, value)
        elif _are_named(old) and _are_named(value):
            merged[key] = _merge_by_name(merged[key], value)
        else:
            merged[key] = value
    return merged


def _are_named(items: object) -> bool:
    return isinstance(items, list) and all(
        isinstance(item, Mapping) and "name" in item for item in items
    )


def _merge_by_name(items: list[Json], overrides: list[Json]) -> list[Json]:
    by_name = {item["name"]: item for item in overrides}
    known = {item["name"] for item in items}
    merged = [merge(item, by_name.get(item["name"], {})) for item in items]
    return merged + [item for item in overrides if item["name"] not in known]
