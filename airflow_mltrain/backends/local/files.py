"""Versioned JSON files and locks that stay right when a process dies at any point."""

import fcntl
import os
import tempfile
from pathlib import Path
from typing import TypeVar

from airflow_mltrain.launcher.files import try_flock
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.formats import Format, Unreadable

Stored = TypeVar("Stored", bound=Format)


class Damaged(Refused):
    def __init__(self, path: Path, why: object) -> None:
        super().__init__(f"The file {path} cannot be read: {why}.")


def read(path: Path, kind: type[Stored]) -> Stored | None:
    """Give None for a file that is not there. One that is not as we write it is `Damaged`."""
    try:
        return kind.read(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (PermissionError, IsADirectoryError) as error:
        raise Damaged(path, error.strerror) from None
    except Unreadable as error:
        raise Damaged(path, error) from None


def write(path: Path, content: Format) -> None:
    _draft(path, content).replace(path)


def create(path: Path, content: Format) -> bool:
    """Write the file unless it exists, and say whether this call made it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft(path, content)
    try:
        os.link(draft, path)
    except FileExistsError:
        return False
    finally:
        draft.unlink()
    return True


def try_lock(path: Path) -> int | None:
    """Give a descriptor that holds the lock until every process that has it is gone."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    if try_flock(descriptor):
        return descriptor
    os.close(descriptor)
    return None


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_flock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _draft(path: Path, content: Format) -> Path:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    with open(descriptor, "w") as file:
        file.write(content.to_text())
        file.flush()
        os.fsync(file)
    return Path(name)
