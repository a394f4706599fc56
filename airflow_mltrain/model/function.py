"""The function of `@task.train`: its own lines of the DAG file, which must need no others."""

from __future__ import annotations
import __future__

import ast
import builtins
import dis
import inspect
import json
import linecache
import pathlib
import re
import textwrap
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, NoneType, SimpleNamespace, UnionType
from typing import Any

from .errors import BadArgument
from .naming import fingerprint

VARIABLE = "MLTRAIN_FUNCTION"
"""On the node, the script that calls it."""

# A DAG file may import these only for a type checker, or inside a function.
_USUAL_TYPES = {**vars(typing), "typing": typing, "pathlib": pathlib, "Path": pathlib.Path}


@dataclass(frozen=True)
class Function:
    name: str
    file: str
    line: int
    source: str
    """From `def` on, indented as it is in the file."""
    inputs: dict[str, bool]
    """For each parameter that is annotated `Path`, whether it may be None."""
    postpones_annotations: bool
    """Whether its file has `from __future__ import annotations`."""

    @property
    def digest(self) -> str:
        """Where it stands does not count."""
        return fingerprint(textwrap.dedent(self.source), sorted(self.inputs))

    def digest_with(self, arguments: Mapping[str, Any]) -> str:
        """The order of a dict's keys counts, since the function can see it."""
        return fingerprint(self.digest, {name: json.dumps(it) for name, it in arguments.items()})


@lru_cache(256)
def read(function: Callable[..., Any]) -> Function:
    node, lines = _definition(function)
    source = "".join(lines[node.lineno - 1 : node.end_lineno])
    if node.args.vararg or node.args.posonlyargs:
        raise _refusal(function, "takes arguments that have no name.", "Remove the '*args' or '/'.")
    inputs = dict(_inputs(function, node.args))
    flags = function.__code__.co_flags & __future__.annotations.compiler_flag
    if names := _outside_names(function, node, flags):
        fault = (
            f"uses {', '.join(names)} from outside itself, and only its own lines reach the node."
        )
        fix = (
            "Move each import, constant and helper into the function, pass a value as an argument, "
            "or put it in a module of code= and import that in the function."
        )
        raise _refusal(function, fault, fix)
    file = function.__code__.co_filename
    return Function(node.name, file, node.lineno, source, inputs, bool(flags))


def _definition(function: Callable[..., Any]) -> tuple[ast.FunctionDef, list[str]]:
    if hasattr(function, "__wrapped__"):
        fix = "Apply that to a function inside this one."
        raise _refusal(function, "has another decorator, which would not reach the node.", fix)
    if inspect.isfunction(function) and not inspect.isgeneratorfunction(function):
        code = function.__code__
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, function.__globals__)
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                if first == code.co_firstlineno:
                    return node, lines
    fix = "Write it in a .py file with def, and with no async or yield."
    raise _refusal(function, "is no plain function whose source can be read.", fix)


def _outside_names(function: Callable[..., Any], node: ast.FunctionDef, flags: int) -> list[str]:
    """Compile it alone, as the node will, and see what it then looks up."""
    node.decorator_list, node.returns, closure = [], None, function.__code__.co_freevars
    for each in ast.walk(node.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    try:
        code = compile(ast.Module([node], []), "", "exec", flags, dont_inherit=True)
    except SyntaxError:  # It has a `nonlocal`.
        return sorted(closure)
    known = vars(builtins).keys() - function.__globals__.keys() - set(closure)
    return sorted(set(_looked_up(code)) - known - {node.name, "__name__", "__annotations__"})


def _looked_up(code: CodeType) -> Iterator[str]:
    own = set()  # Of a class's body.
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            own.add(step.argval)
        elif step.opname == "LOAD_GLOBAL" or (
            step.opname == "LOAD_NAME" and step.argval not in own
        ):
            yield step.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _looked_up(inner)


def _inputs(function: Callable[..., Any], given: ast.arguments) -> Iterator[tuple[str, bool]]:
    for each in filter(None, [*given.args, *given.kwonlyargs, given.kwarg]):
        text = ast.unparse(each.annotation) if each.annotation else "object"
        types = _types(text, function.__globals__)
        if pathlib.Path in types and each is not given.kwarg:
            yield each.arg, NoneType in types
        elif re.search(r"\bPath\b", text):
            fault = f"has `{each.arg}: {text}`, which cannot be an input."
            fix = "Give each input a parameter of its own, annotated with pathlib's Path."
            raise _refusal(function, fault, fix)


def _types(annotation: str, names: dict[str, Any]) -> tuple[Any, ...]:
    """Give the members of a union, or else the one type."""
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        hint = typing.get_type_hints(holder, _USUAL_TYPES | names)["it"]
    except Exception:  # It may name anything, such as what only the node has.
        return ()
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _refusal(function: object, fault: str, fix: str) -> BadArgument:
    return BadArgument("function", getattr(function, "__name__", function), fault, fix)
