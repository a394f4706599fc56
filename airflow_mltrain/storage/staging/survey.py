"""Lists what a place has of a selection, and refuses a place that is being written."""

from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.launcher.protocol.staging import is_marker
from airflow_mltrain.model.errors import BadArgument, Unavailable
from airflow_mltrain.model.urls import Url

from .disk import Disk
from .ends import Destination, File, Source


class NothingThere(BadArgument):
    """The place could be listed, and has nothing that is wanted."""


def open_source(url: Url, conn_id: str | None) -> Source:
    if url.kind == "http":
        from .web import Web

        return Web(url, conn_id)
    return open_place(url, conn_id, "source_conn_id")


def open_place(url: Url, conn_id: str | None, argument: str = "destination_conn_id") -> Destination:
    if url.kind == "file":
        return Disk(url)
    from ..credentials import storage_credentials
    from .bucket import Bucket

    return Bucket(url, storage_credentials(url, conn_id, argument))


def survey(argument: str, source: Source, selection: Selection) -> list[File]:
    """Give the files that are taken, of which there is at least one."""
    url, found = source.url, source.find(selection)
    markers = [url / file.name for file in found or () if is_marker(file.name)]
    if markers := markers or source.markers_above(selection):
        raise Unavailable(
            f"The {argument} is itself half staged: a copy to it has left {markers[0]}. "
            "Let the task that writes it finish first."
        )
    if files := [file for file in found or () if selection.takes(file.name or url.name)]:
        return files
    if found is None and selection.roots.folders == [""]:
        fix = "Check its spelling."
        if "*" in url.path:
            fix = "A URL takes no pattern. Name the folder, and pass the pattern as include=."
        raise NothingThere(argument, url, "does not exist, or is empty.", fix)
    what = f"that is left by {selection}" if selection else "at all"
    raise NothingThere(argument, url, f"has no file {what}. There is nothing to train on.")
