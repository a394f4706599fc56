"""Trained models, places to promote them to, and a reader as a serving team would write one."""

import json
import uuid
from pathlib import Path

from airflow_mltrain import PromoteModel
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.results import Result
from airflow_mltrain.operators.failing import exceptions
from tests.support.tasks import TaskInstance

Skipped = exceptions.AirflowSkipException
FILES = ("MLmodel", "empty", "weights/part é 1.bin")


def files_of(label):
    return {name: f"{label} {name}".encode() * 500 * (name != "empty") for name in FILES}


def trained(folder, accuracy=0.5, **fields):
    """A result, with its output in a new folder. Each file tells whose it is."""
    training_id = f"20250101-000000-{fingerprint(uuid.uuid4().hex)[:8]}"
    for name, content in files_of(training_id).items():
        (file := Path(folder, training_id, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    known = {"output_uri": f"{folder}/{training_id}", "output_files": len(FILES)}
    known |= {"training_id": training_id, "metrics": {"accuracy": accuracy}}
    return Result(**known | fields).to_json()


def promote(training, instance=None, day=None, **arguments):
    task = PromoteModel(task_id="promote", training=training, **arguments)
    return (instance or TaskInstance(day=day)).run(task)


class Place:
    """It reads with a bare client."""

    def __init__(self, folder, server=None):
        self.server = server
        if server:
            bucket = server.new_bucket()
            self.url, self._client = f"{server.scheme}://{bucket}/serving", server.client(bucket)
        else:
            self.url = str(folder / "serving")

    def below(self, name):
        other = object.__new__(Place)
        vars(other).update(vars(self), url=f"{self.url}/{name}")
        return other

    @property
    def arguments(self):
        return {"to": self.url, "storage_conn_id": self.server and self.server.conn_id}

    def read(self, name):
        try:
            if self.server:
                return bytes(self._client.get(self._key(name)).bytes())
            return Path(self.url, name).read_bytes()
        except FileNotFoundError:
            return None

    def names(self, folder):
        if self.server:
            listed = self._client.list(prefix := self._key(folder)).collect()
            return sorted(each["path"].removeprefix(f"{prefix}/") for each in listed)
        top = Path(self.url, folder)
        return sorted(str(each.relative_to(top)) for each in top.rglob("*") if each.is_file())

    def current(self):
        content = self.read("current.json")
        return content and json.loads(content)

    def versions(self):
        return [name[:-5] for name in self.names("versions") if name.endswith(".json")]

    def model(self, version_id):
        folder = f"versions/{version_id}"
        return {name: self.read(f"{folder}/{name}") for name in self.names(folder)}

    def _key(self, name):
        return f"{self.url.split('/', 3)[3]}/{name}"
