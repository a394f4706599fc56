"""Small objects in Cloud Storage, through the session that the task runs with.

The obstore client in `storage/` hides a reply's `Retry-After`, and does not renew a refused token.
"""

import contextlib
from dataclasses import dataclass
from urllib.parse import quote
from xml.etree import ElementTree

from google.api_core.exceptions import PreconditionFailed

from airflow_mltrain.model.bundle import Content
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.google_session import NotFound, Session, google_errors

_ROLE = "roles/storage.objectUser on the bucket"


@dataclass(frozen=True)
class Folder:
    """It follows `storage.store.Objects`."""

    session: Session
    url: Url

    def at(self, url: Url) -> "Folder":
        return Folder(self.session, url)

    def read(self, name: str = "", start: int = 0, length: int | None = None) -> bytes | None:
        headers = {"Range": f"bytes={start}-{start + length - 1}"} if length else {}
        with contextlib.suppress(NotFound), google_errors(f"read {self.url / name}", _ROLE):
            return self.session.send("GET", "storage", self._path(name), headers=headers).content
        return None

    def sizes(self, prefix: str, after: str, most: int) -> dict[str, int]:
        """Give the next few objects whose names start with `prefix`, in order."""
        query = {
            "list-type": 2,
            "prefix": f"{self.url.path}/{prefix}",
            "start-after": f"{self.url.path}/{after}",
            "max-keys": most,
        }
        with google_errors(f"list {self.url}", _ROLE):
            reply = self.session.send("GET", "storage", f"/{self.url.bucket}", params=query)
        return {
            each.findtext("{*}Key", "").rpartition("/")[2]: int(each.findtext("{*}Size", "0"))
            for each in ElementTree.fromstring(reply.content).iterfind("{*}Contents")
        }

    def write(self, name: str, content: bytes) -> None:
        with google_errors(f"write {self.url / name}", _ROLE):
            self.session.send("PUT", "storage", self._path(name), data=content)

    def create(self, name: str, content: Content) -> bool:
        if_absent = {"x-goog-if-generation-match": "0"}
        with (
            google_errors(f"write {self.url / name}", _ROLE),
            contextlib.suppress(PreconditionFailed),
        ):
            self.session.send("PUT", "storage", self._path(name), data=content, headers=if_absent)
            return True
        return False

    def delete(self, name: str) -> None:
        with contextlib.suppress(NotFound), google_errors(f"delete {self.url / name}", _ROLE):
            self.session.send("DELETE", "storage", self._path(name))

    def _path(self, name: str) -> str:
        return f"/{self.url.bucket}/{quote((self.url / name).path)}"
