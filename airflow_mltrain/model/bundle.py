"""Packs the user's code into a zip file whose bytes depend on nothing but the code."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .errors import BadArgument
from .units import show_size

_LARGEST = 256 * 2**20
# `.env` holds secrets by convention, and a bundle is stored where others may read it.
_LEFT_OUT = {
    *(".git", ".hg", ".env", ".DS_Store", "__pycache__", "node_modules", ".ipynb_checkpoints"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"),
}


@dataclass(frozen=True)
class Bundle:
    content: bytes = field(repr=False)
    digest: str


def pack(path: Path) -> Bundle:
    if not path.exists():
        fix = "A relative path starts at the DAG file's folder."
        raise BadArgument("code", str(path), "does not exist.", fix)
    try:
        files = dict(_walk(path, "", ())) if path.is_dir() else {path.name: path}
        _check_size(path, files)
        return _zip(files)
    except OSError as error:
        raise BadArgument("code", str(path), f"cannot be read: {error}.") from None
    except UnicodeEncodeError as error:
        fault = f"holds {error.object!r}, whose name is not UTF-8."
        raise BadArgument("code", str(path), fault, "Rename that file.") from None


def _walk(folder: Path, prefix: str, parents: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    real = folder.resolve()
    if real in parents:
        return
    for entry in sorted(folder.iterdir()):
        if entry.name in _LEFT_OUT:
            continue
        if entry.is_file():
            yield prefix + entry.name, entry
        elif entry.is_dir() and not (entry / "pyvenv.cfg").exists():
            yield from _walk(entry, f"{prefix}{entry.name}/", (*parents, real))


def _check_size(path: Path, files: dict[str, Path]) -> None:
    if not files:
        raise BadArgument("code", str(path), "holds no files.", "Name the trainer's folder.")
    sizes = {name: file.stat().st_size for name, file in files.items()}
    if sum(sizes.values()) > _LARGEST:
        raise BadArgument(
            "code",
            str(path),
            f"holds over {show_size(_LARGEST)}, and {max(sizes, key=sizes.__getitem__)} is its "
            "largest file.",
            "Move data out of it, and pass that in inputs=.",
        )


def _zip(files: dict[str, Path]) -> Bundle:
    buffer = io.BytesIO()
    # The digest is of the files, because two machines' zlib may pack them differently.
    digest = hashlib.sha256()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, file in files.items():
            content = file.read_bytes()
            mode = 0o100755 if file.stat().st_mode & 0o100 else 0o100644
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
            digest.update(b"%s\0%d\0%d\0" % (os.fsencode(name), mode, len(content)))
            digest.update(content)
    return Bundle(buffer.getvalue(), digest.hexdigest()[:24])
