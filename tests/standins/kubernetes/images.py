"""The stand-in's registry. An image is a few settings over this machine's own programs."""

import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.network import GUARD_FOLDER
from tests.support.servers import program

PYTHON_IMAGE = "python:3.12-slim"


@dataclass(frozen=True)
class Image:
    entrypoint: list = field(default_factory=list)
    user: int = 0
    files: dict = field(default_factory=dict)
    """A path in the image to the path on this machine that stands for it."""
    pull_secret: str | None = None


class Registry:
    """Pulling a name that is not in `images` fails, as it would anywhere."""

    def __init__(self, folder):
        self.images = {PYTHON_IMAGE: Image(entrypoint=["python3"])}
        self.errors = {}
        """An image's name to what its registry answers, if not that there is no such image."""
        shared = python_for_other_users()
        self.can_switch_user = shared is not None
        self.path = f"{_environment(folder, shared or sys.executable)}:/usr/bin:/bin"

    def pull(self, name, secrets):
        if name.rpartition(":")[0].endswith("rclone/rclone"):
            return Image(["rclone"], files={"/usr/local/bin/rclone": program("rclone")})
        image = self.images.get(name)
        return image if image and image.pull_secret in (None, *secrets) else None


def python_for_other_users():
    """An interpreter that any user may run, which one in root's home folder is not."""
    needed = [GUARD_FOLDER, sysconfig.get_path("purelib")]
    if os.geteuid() != 0 or not all(map(_is_public, needed)):
        return None
    system = "/usr/bin/python{}.{}".format(*sys.version_info)
    return next(filter(_is_public, [os.path.realpath(sys.executable), system]), None)


def _is_public(path):
    path = Path(path).resolve()
    return path.exists() and all(each.stat().st_mode & 0o001 for each in [path, *path.parents])


def _environment(folder, python):
    """A Python with the tests' libraries, but without the editable install of our package."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"
