"""What a stage needs of the two ends of a copy."""

from collections.abc import Generator, Iterable
from typing import NamedTuple, Protocol, Self

from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.model.urls import Url

PART_SIZE = 8 * 2**20

Chunks = Generator[bytes, None, None]


class File(NamedTuple):
    name: str
    """Relative to its place, with slashes. Empty if the place's URL is the file itself."""
    size: int | None
    """Only a web server may keep this to itself."""
    version: str
    """Changes whenever the content does, and at other times too. Empty if nothing tells."""
    md5: str = ""
    """What the store reports, if it looks like an MD5. Under some encryption it is not one."""
    is_fresh: bool = False
    """Changed so lately that one more change might leave the version as it is."""
    written: float = 0.0
    """When, if a bucket tells. There, writing earlier content again may bring its version back."""


class Source(Protocol):
    url: Url
    volume: str
    """Two places have the same one if equal paths in them are the same file."""
    compares_content: bool
    """Whether to read a file whose version has changed, to see if its content has too."""

    def find(self, selection: Selection) -> list[File] | None:
        """The selected files, and any markers. None if there is nothing at the URL."""

    def markers_above(self, selection: Selection) -> list[Url]:
        """Those of unfinished stages that `find` cannot come across."""

    def existing(self, names: Iterable[str]) -> list[str]:
        """Ask for each by its name, and give those that are files."""

    def is_wrapped(self, file: File) -> bool:
        """Whether `read` gives it with `Content-Encoding: gzip`."""

    def read(self, file: File, width: int = 1) -> Chunks:
        """Yield this version of the file or raise, with up to `width` requests at once."""


class Destination(Source, Protocol):
    keeps_encoding: bool

    @property
    def is_root(self) -> bool:
        """Whether what lies beside this place is on another disk, or nowhere."""

    def parent(self) -> Self: ...

    def __truediv__(self, name: str) -> Self: ...

    def is_folder(self) -> bool: ...

    def inventory(self) -> list[File]:
        """Every file at any depth. Links are not followed."""

    def stat(self, name: str) -> File | None: ...

    def check_fits(self, names: Iterable[str], growth: int) -> None:
        """Refuse names that cannot be written here, or more bytes than there is room for."""

    def write(
        self,
        name: str,
        chunks: Iterable[bytes],
        size: int | None,
        width: int = 1,
        gzip: bool = False,
    ) -> File:
        """Readers see the old content or the new, never a part. `gzip` is the encoding."""

    def load(self, name: str) -> bytes | None: ...

    def create(self, name: str, content: bytes) -> bool:
        """Write a small file unless there is one, and say whether it was written."""

    def delete(self, names: Iterable[str]) -> None:
        """Deleting what is absent is no error."""

    def sweep(self, absent: Iterable[str] = ()) -> None:
        """Remove what killed writes left here, and wherever `inventory` came across any.

        That includes the empty folders of `absent`, the files that a stage wrote or meant to.
        """


def save(end: Destination, name: str, content: bytes) -> None:
    end.write(name, [content], len(content))


def size_of(files: Iterable[File]) -> int:
    return sum(file.size or 0 for file in files)
