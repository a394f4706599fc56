"""How much text a program can be started with, and which argument is to blame for too much."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from airflow_mltrain.launcher.protocol.plan import Plan

from .bundle import Bundle
from .errors import BadArgument
from .spec import JobSpec
from .units import show_size

_LONGEST_STRING = 128 * 2**10 - 1
"""Linux's MAX_ARG_STRLEN, for one argument or one `NAME=value`."""
_LONGEST_TOTAL = 2 * 2**20 - 32 * 2**10
"""A quarter of the usual stack, less room for the node's own variables."""
_POINTER_AND_END = 9
_LARGEST_IN_A_PLAN = 2**20
_INTO_A_FILE = "Put long text in a file, and pass that in code= or inputs=."
_FIXES = {
    "requirements": "Put a long list in a file, and wheels and libraries in code= or the image. "
    "A large lock goes in code= too, with a bucket as storage=.",
    "function": "Move a part of it to a module in code=, and import that in the function.",
    "inputs": "Name fewer inputs, or fewer patterns.",
}


class _Text(NamedTuple):
    argument: str
    size: int


def check_startable(spec: JobSpec, secret_values: Mapping[str, str]) -> None:
    """No value is shown, since it may be a secret."""
    passed = [*_strings("command", spec.command), *_variables("env", spec.env)]
    passed += [*_variables("secrets", secret_values)]
    for argument, size in [*passed, *_strings("setup", spec.setup)]:
        if size > _LONGEST_STRING:
            fault = (
                f"takes {size:,} bytes, and Linux starts no program with an argument or a variable "
                f"of over {_LONGEST_STRING:,}."
            )
            raise BadArgument(argument, "…", fault, _INTO_A_FILE)
    if (total := sum(size + _POINTER_AND_END for _, size in passed)) > _LONGEST_TOTAL:
        sizes = dict.fromkeys(("command", "env", "secrets"), 0)
        for argument, size in passed:
            sizes[argument.partition("[")[0]] += size + _POINTER_AND_END
        fault = (
            f"is too long: the command and its variables take {show_size(total)}, and Linux "
            f"starts no program with over {show_size(_LONGEST_TOTAL)}."
        )
        raise BadArgument(max(sizes, key=sizes.__getitem__), "…", fault, _INTO_A_FILE)


def check_fits_in_a_plan(requirement_files: Bundle) -> None:
    """Before they are read into memory. What carries the plan may have less room still."""
    if (size := len(requirement_files)) > _LARGEST_IN_A_PLAN:
        fault = (
            f"takes {show_size(size)} packed, with the files that it names, and the job's settings "
            "have no room for that."
        )
        raise BadArgument("requirements", "…", fault, _FIXES["requirements"])


def too_long(plan: Plan, size: int, room: int, carrier: str) -> BadArgument:
    """For a plan whose text, of this `size`, does not fit in what carries it to the node."""
    parts = {
        "command": plan.command,
        "function": plan.function,
        "env": plan.env,
        "setup": plan.setup,
        "requirements": [plan.requirements, plan.requirement_files],
        "inputs": [plan.inputs, plan.input_terms],
    }
    sizes = {name: len(json.dumps(part, default=repr)) for name, part in parts.items()}
    largest = max(sizes, key=sizes.__getitem__)
    fault = (
        f"is too long. It takes about {sizes[largest]:,} of the {size:,} bytes of the job's "
        f"settings, and {carrier} has room for {room:,}."
    )
    return BadArgument(largest, "…", fault, _FIXES.get(largest, _INTO_A_FILE))


def _strings(argument: str, items: tuple[str, ...]) -> Iterator[_Text]:
    return (_Text(f"{argument}[{at}]", len(os.fsencode(item))) for at, item in enumerate(items))


def _variables(argument: str, values: Mapping[str, str]) -> Iterator[_Text]:
    for name, value in values.items():
        yield _Text(f"{argument}[{name!r}]", len(os.fsencode(f"{name}={value}")))
