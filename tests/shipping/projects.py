"""Python projects, and the locks that real uv makes of them."""

import json
import subprocess
import sys
from pathlib import Path

from tests.shipping.files import library, write

BUILT = library("")["pyproject.toml"]
"""With this, a project is a package, which must be called `mylib`."""


def pyproject(*needs, name="app", python=">=3.8", more=""):
    about = f'name = "{name}"\nversion = "1"\nrequires-python = "{python}"'
    return f"[project]\n{about}\ndependencies = {json.dumps(needs)}\n{more}\n"


def mylib(says, *needs, more=""):
    return {**library(says), "pyproject.toml": pyproject(*needs, name="mylib", more=BUILT + more)}


def uv(folder, index_url, *arguments):
    command = [Path(sys.executable).with_name("uv"), *arguments, "-q", "--python", sys.executable]
    env = {"UV_DEFAULT_INDEX": index_url, "UV_NO_CACHE": "1", "HOME": str(folder)}
    subprocess.run(command, cwd=folder, env=env, check=True)


def lock(folder, index_url, files, *options):
    """Write the project with both kinds of lock, each at the oldest versions that fit."""
    write(folder, files)
    export = ["export", "--no-dev", "--resolution=lowest-direct", "-o", "pylock.toml", *options]
    uv(folder, index_url, *export)
    return Path(folder)
