"""Writes, reads and stages trees of files, which tests give as `{name: bytes}`."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.patterns import select
from airflow_mltrain.storage.staging.manifest import Origin
from airflow_mltrain.storage.staging.stage import Stage
from airflow_mltrain.storage.staging.survey import open_place, open_source

TREE = {
    "a.txt": b"alpha",
    "empty": b"",
    "deep/er/b.bin": bytes(range(256)),
    "odd/a space, 100% #1?.txt": b"odd",
    "odd/%2F%20+&=[x]{y}~*": b"odder",
    "odd/données/日本語.txt": "é".encode(),
    ".hidden": b"dot",
}


class Folder:
    conn_id = None

    def __init__(self, path):
        self.path, self.url = Path(path), str(path)

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content)
        return self

    def remove(self, name):
        (self.path / name).unlink()

    def read(self):
        return {
            str(Path(folder, name).relative_to(self.path)): Path(folder, name).read_bytes()
            for folder, _, names in os.walk(self.path)
            for name in names
        }

    def __truediv__(self, name):
        return Folder(self.path / name)


class Prefix:
    """Goes to the server with a bare client, not through the product."""

    def __init__(self, server, bucket, path):
        self.server, self.bucket, self.path = server, bucket, path
        self.client, self.conn_id = server.client(bucket), server.conn_id
        self.url = f"{server.scheme}://{bucket}/{path}".rstrip("/")

    def key(self, name):
        return f"{self.path}/{name}".strip("/")

    def write(self, files):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.client.put, map(self.key, files), files.values()))
        return self

    def remove(self, name):
        self.client.delete(self.key(name))

    def read(self):
        keys = [entry["path"] for entry in self.client.list(self.path or None).collect()]
        return {
            key.removeprefix(self.path).lstrip("/"): bytes(self.client.get(key).bytes())
            for key in keys
            if key != self.path
        }

    def __truediv__(self, name):
        return Prefix(self.server, self.bucket, self.key(name))


def stage(
    source, destination, include=None, exclude=None, task="dag.data", into_folder=False, **run
):
    selection = select(include, exclude)
    return Stage(
        open_source(parse_url("source", source.url), source.conn_id),
        open_place(parse_url("destination", destination.url), destination.conn_id),
        selection,
        Origin(source.url, task, str(selection)),
        into_folder,
        **run,
    ).run()
