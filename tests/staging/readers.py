"""Each way in which the product reads a user's data, behind one call."""

import uuid

from airflow_mltrain.launcher.failure import Failure
from airflow_mltrain.launcher.inputs.mounted import Mounted
from airflow_mltrain.launcher.inputs.sources import open_source
from airflow_mltrain.launcher.protocol.plan import Plan
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage import rclone
from airflow_mltrain.storage.access import NodeAccess
from airflow_mltrain.storage.credentials import storage_credentials
from airflow_mltrain.storage.patterns import select
from tests.staging.trees import Folder, stage
from tests.support.servers import program

IN_BUCKETS = [
    "stage-azurite",
    "stage-s3",
    "stage-gcs",
    "blob-azurite",
    "rclone-azurite",
    "rclone-s3",
]
ALL = ["stage-disk", "mount-disk", *IN_BUCKETS]


class Final(Exception):
    """The task fails, with no retry."""


class Passing(Exception):
    """The task fails, and Airflow may try again."""


class Reader:
    """`how` is `StageData`, or a node with a mount, its own Blob client or rclone."""

    def __init__(self, name, folder, monkeypatch):
        self.how, self.kind = name.split("-")
        self._folder, self._monkeypatch = folder, monkeypatch

    def read(self, place, include=None, exclude=None):
        """The files that a trainer would find."""
        copy = Folder(self._folder / uuid.uuid4().hex)
        try:
            if self.how == "stage":
                stage(place, copy, include, exclude, into_folder=True)
                return copy.read()
            return self._on_a_node(place, select(include, exclude), copy)
        except (Failure, Refused, Unavailable) as error:
            may_pass = getattr(error, "retryable", isinstance(error, Unavailable))
            words = f"{error} {getattr(error, 'advice', '')}"
            raise (Passing if may_pass else Final)(words) from error

    def _on_a_node(self, place, selection, copy):
        plan = Plan("job", "generation", "digest", ["true"], rclone=program("rclone"))
        opening = Mounted if self.how == "mount" else open_source
        source = opening("inputs['data']", self.locate(place), plan, selection)
        source.look()
        if self.how != "mount":
            source.download(copy.url, print)
            return copy.read()
        found = Folder(source.place(copy.url))
        return {found.path.name: found.path.read_bytes()} if source.file_name else found.read()

    def locate(self, place):
        """As a backend does, with the variables that it would give the launcher."""

        def open_remote(_, url):
            return rclone.remote_for(storage_credentials(url, place.conn_id), url.bucket)

        def sign(_, url):
            address = f"{place.server.endpoint}/{url.bucket}/{url.path}".rstrip("/")
            return address, url.query or place.server.sign(url.bucket, "racwdl")

        access = NodeAccess(
            mounted=lambda _, url: url.path if url.kind == "file" else None,
            sign_blob=sign if self.how == "blob" else None,
            open_remote=open_remote,
        )
        location = access.locate("inputs['data']", parse_url("url", place.url))
        for name, value in {**access.variables, **access.secrets}.items():
            self._monkeypatch.setenv(name, value)
        return location
