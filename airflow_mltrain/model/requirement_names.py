"""What a name in `requirements` says of a file's format. No file is read."""

import re
from pathlib import Path

from .errors import BadArgument

_UVS = re.compile(r"(pyproject\.toml|uv\.lock|pylock(?:\.[^.\[]+)?\.toml)(?:\[([\w., -]*)\])?")
NOT_CONDA = (
    "is a conda file, and only Python packages are installed on a node.",
    "Build the environment into image=, or list its Python packages in a requirements.txt, a "
    "pyproject.toml or a uv.lock.",
)
_FOREIGN = {
    r".*\.ya?ml|conda-.*\.lock|pixi\.(toml|lock)": NOT_CONDA,
    r"poetry\.lock": (
        "is Poetry's, which uv does not read.",
        "Run `poetry export -o requirements.txt`, and name that file.",
    ),
    r"pipfile(\.lock)?": (
        "is Pipenv's, which uv does not read.",
        "Run `pipenv requirements --hash > requirements.txt`, and name that file.",
    ),
    r"pdm\.lock": (
        "is PDM's, which uv does not read.",
        "Run `pdm export -f pylock -o pylock.toml`, and name that file.",
    ),
    r".*\.toml(\[.*\])?": (
        "has a name by which uv does not know it.",
        "Name it pyproject.toml, pylock.toml or pylock.NAME.toml.",
    ),
}


def read_by_uv(path: Path) -> tuple[Path, list[str]] | None:
    """The file and the extras of a name like `uv.lock[gpu]`. None for a file of pip's."""
    found = _UVS.fullmatch(path.name)
    return found and (path.with_name(found[1]), re.findall(r"[\w.-]+", found[2] or ""))


def check_file(name: str, path: Path) -> Path:
    for pattern, why in _FOREIGN.items():
        if re.fullmatch(pattern, path.name, re.I) and not read_by_uv(path):
            raise BadArgument(name, str(path), *why)
    return path


def check_item(name: str, line: str) -> None:
    """pip would look for a package of that name."""
    if " " not in line and read_by_uv(Path(line)):
        raise BadArgument(name, [line], "has a file for a package.", f"Write {name}={line!r}.")
