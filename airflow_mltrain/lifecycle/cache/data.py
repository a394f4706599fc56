"""Takes the fingerprint of a place that a training reads, on the worker."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from airflow_mltrain.launcher.protocol import staging
from airflow_mltrain.launcher.protocol.paths import CACHE, SUCCESSES, SWEEPS
from airflow_mltrain.launcher.protocol.plan import Staged
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.inputs import InputOptions
from airflow_mltrain.model.naming import KEY, fingerprint
from airflow_mltrain.model.spec import WRITTEN, JobSpec
from airflow_mltrain.model.units import show_size
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.staging.ends import Destination, File
from airflow_mltrain.storage.staging.manifest import Manifest
from airflow_mltrain.storage.staging.survey import NothingThere, open_source, survey

from ..places import as_on_node, open_place

WHOLE = InputOptions(Selection())
_IN_A_STORAGE = re.compile(rf"/?({KEY}|{SUCCESSES}|{CACHE}|{SWEEPS})/")


class Data(NamedTuple):
    fingerprint: str
    writes: str
    """Also differs if a file was changed and changed back."""
    shape: str
    """What a launcher reports of the same files."""
    sizes: list[int]

    def __str__(self) -> str:
        return f"{len(self.sizes)} file(s) of {show_size(sum(self.sizes))}"


ABSENT = Data("absent", "", "", [])


def look(
    spec: JobSpec,
    argument: str,
    url: Url,
    options: InputOptions = WHOLE,
    staged: Sequence[Staged] = (),
) -> Data:
    """Raise `Refused` or `Unavailable` for data that cannot be identified."""
    if url.kind == "http":
        return _of_content(url, options)
    if not (place := open_place(spec, url, options.conn_id)):
        raise Refused(f"Only the nodes can read {url}.")
    try:
        found = survey(argument, place, options.selection)
    except NothingThere:
        if options.optional:
            return ABSENT
        raise
    written = _written_in(spec, place.url)
    files = [it for it in found if not _is_of_a_task(place.url / it.name, written)]
    digests = dict(_staged_digests(place, staged, spec.task.run))
    content = (
        (each.name or url.name, each.size or 0, digests.get(_as_written(place, each), each.version))
        for each in files
    )
    if not all(each.version for each in files):
        raise Refused(f"The listing of {url} gives no versions.")
    writes = fingerprint(sorted((each.name, each.version, each.written) for each in files))
    sizes = [each.size or 0 for each in files]
    # A launcher leaves out those places whole.
    apart = (it for it in files if not any(map((place.url / it.name).is_within, written.values())))
    shape = staging.shape([each.size or 0 for each in apart])
    return Data(staging.fingerprint(content), writes, shape, sizes)


def _written_in(spec: JobSpec, place: Url) -> dict[str, Url]:
    """The task's own places may lie in an input, and change with every run."""
    ours = {name: as_on_node(spec, each) for name in WRITTEN if (each := getattr(spec, name))}
    return {name: url for name, url in ours.items() if url.is_within(place) and url != place}


def _is_of_a_task(file: Url, written: dict[str, Url]) -> bool:
    """A `storage` may also hold the user's data."""
    return any(
        name != "storage" or _IN_A_STORAGE.match(file.path[len(place.path) :])
        for name, place in written.items()
        if file.is_within(place)
    )


def _as_written(place: Destination, file: File) -> tuple[str, str]:
    return posixpath.join(place.url.path, file.name).strip("/"), file.version


def _staged_digests(
    place: Destination, staged: Sequence[Staged], run: str
) -> Iterator[tuple[tuple[str, str], str]]:
    """Give the digest of each file that a stage wrote, by its path and the version it then had."""
    path = place.url.path.strip("/")
    top = place
    while top.url.path.strip("/"):
        top = top.parent()

    def from_top(relative: str) -> str:
        return posixpath.normpath(f"/{path}/{relative}").strip("/")

    own = {from_top(each.manifest): each for each in staged if each.manifest}
    folders = staging.manifests_over(path) | {n: from_top(it.folder) for n, it in own.items()}
    for name, folder in folders.items():
        try:
            manifest = Manifest.load(top, name)
        except Refused:
            if name in own:
                raise
            continue  # Rights to a folder need not reach above it.
        if name in own:
            _require_own_data(manifest, own[name], run)
        for file, entry in manifest.entries.items():
            if not entry.digest:
                continue
            yield (posixpath.join(folder, file), entry.written_version), entry.digest
            # The manifest of one file lists it under its own name.
            if file == posixpath.basename(folder):
                yield (folder, entry.written_version), entry.digest


def _require_own_data(manifest: Manifest, staged: Staged, run: str) -> None:
    """A hit would give this run the other run's model, where a job refuses that data."""
    since = manifest.history.since(staged.revision)
    if manifest.fingerprint() != staged.fingerprint and any(it.run != run for it in since):
        raise Refused(f"Another run has changed {staged.uri} since this run staged it.")


def _of_content(url: Url, options: InputOptions) -> Data:
    """A web server's headers need not change with the file."""
    source, digest, size = open_source(url, options.conn_id), hashlib.sha256(), 0
    for file in source.find(Selection()) or ():
        for chunk in source.read(file):
            digest.update(chunk)
            size += len(chunk)
    content = staging.fingerprint([(url.name or "index", size, digest.hexdigest())])
    return Data(content, content, content, [size])
