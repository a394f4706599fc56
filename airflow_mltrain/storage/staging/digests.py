"""What a file's content is known by."""

import hashlib

import xxhash

from .ends import File, Source


class Digests:
    """The manifest's digest, and the far slower MD5 only where a store can check that."""

    def __init__(self, with_md5: bool) -> None:
        self._ours = xxhash.xxh3_128()
        self._md5 = hashlib.md5(usedforsecurity=False) if with_md5 else None

    def update(self, chunk: bytes) -> None:
        self._ours.update(chunk)
        if self._md5:
            self._md5.update(chunk)

    @property
    def ours(self) -> str:
        return self._ours.hexdigest()

    @property
    def md5(self) -> str | None:
        return self._md5.hexdigest() if self._md5 else None


def digest_of(end: Source, file: File) -> str:
    digests = Digests(with_md5=False)
    for chunk in end.read(file):
        digests.update(chunk)
    return digests.ours
