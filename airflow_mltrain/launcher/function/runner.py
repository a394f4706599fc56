"""The command of `@task.train`. It runs as a script in the user's interpreter, not the launcher's.

Beside it lies `call.json`, and there it leaves `returned.json`.
"""

from __future__ import annotations
import __future__

import ast
import json
import linecache
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_DEEPEST = 32


class NotJson(Exception):
    pass


def main() -> None:
    here = Path(__file__).absolute().parent
    call = json.loads((here / "call.json").read_text())
    arguments = json.loads(os.environ["MLTRAIN_HYPERPARAMETERS"])
    for name in call["inputs"]:
        place = os.environ.get(f"MLTRAIN_INPUT_{name.upper()}")
        # With copy=False it is a URL, of whose two slashes a Path would keep one.
        arguments[name] = Path(place) if place and "://" not in place else place
    # Lightning runs this script again for each further GPU, and those are not rank 0.
    first = os.environ.setdefault("MLTRAIN_FUNCTION_PID", str(os.getpid()))
    sys.path.insert(0, os.getcwd())
    try:
        value = _defined(call)(**arguments)
    except Exception as error:
        # Python's own hook would look for the lines on disk.
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)  # type: ignore[union-attr]
        sys.exit(1)
    if first != str(os.getpid()):
        return
    try:
        returned = {"value": _plain(value, "value", _DEEPEST)}
    except NotJson as error:
        returned = {"problem": str(error)}
    (here / "returned.json").write_text(json.dumps(returned))


def _defined(call: dict[str, Any]) -> Any:
    source, file, before = call["source"], call["file"], call["line"] - 1
    lines = ["\n"] * before + [f"{line}\n" for line in source.split("\n")]
    linecache.cache[file] = len(source), None, lines, file
    # Removing the indentation would change the text in a string of several lines.
    opening = ["if 1:\n"] if source[0].isspace() else []
    tree = ast.parse("".join(opening + lines[len(opening) :]), file)
    # Its own annotations may name what only the DAG file has.
    own = next(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    own.returns = None
    for each in ast.walk(own.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    flags = __future__.annotations.compiler_flag * call["postpones_annotations"]
    code = compile(tree, file, "exec", flags, dont_inherit=True)
    names = {"__name__": "__main__"}
    exec(code, names)
    return names[call["name"]]


def _plain(value: Any, where: str, depth: int) -> Any:
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and PyTorch's.
        value = value.tolist()
    if value is None or isinstance(value, (str, int, float)):
        return value
    if not depth:
        raise NotJson(f"it is nested over {_DEEPEST} levels deep, or holds itself")
    if isinstance(value, (list, tuple)):
        return [_plain(each, f"{where}[{at}]", depth - 1) for at, each in enumerate(value)]
    if not isinstance(value, Mapping):
        raise NotJson(f"{where} is of type {type(value).__name__}")
    return {
        _key(key, where): _plain(each, f"{where}[{key!r}]", depth - 1)
        for key, each in value.items()
    }


def _key(key: Any, where: str) -> str:
    key = key.tolist() if hasattr(key, "tolist") else key
    # XCom takes a dict with a key like `__class__` for an encoded object.
    if not isinstance(key, (str, int, float)) or str(key).startswith("__"):
        raise NotJson(f"{where} has the key {key!r}")
    return str(key)


if __name__ == "__main__":
    main()
