"""What a stage tells the trainings of its own run, so that they can tell their data."""

import posixpath
from collections.abc import Iterable
from itertools import groupby

from airflow_mltrain.launcher.protocol.plan import Staged
from airflow_mltrain.model.formats import Handle
from airflow_mltrain.model.urls import Url, parse_url

RECEIPT_KEY = "mltrain_staged"

_MOST_FAR = 50


class Receipt(Handle, frozen=True, kw_only=True, tag="staged"):
    """The XCom `mltrain_staged`."""

    FIX = "Clear the StageData task."

    destination: str
    folder: str
    """The path that the manifest's names start at."""
    manifest: str
    revision: tuple[str, int]
    fingerprint: str


def staged_around(url: Url, receipts: Iterable[Receipt]) -> list[Staged]:
    """Each destination in or around this place. Then those that a mount may give its name."""
    near, far = [], []
    ordered = sorted(receipts, key=lambda each: (each.destination, each.manifest, each.revision[1]))
    for _, of_one_place in groupby(ordered, key=lambda each: (each.destination, each.manifest)):
        first, *later = of_one_place
        is_agreed = all(each.fingerprint == first.fingerprint for each in later)
        said = first.revision, first.fingerprint if is_agreed else ""
        destination = parse_url("destination", first.destination)
        if _overlap(url, destination):
            paths = (first.folder, first.manifest)
            folder, manifest = (posixpath.relpath(f"/{path}", f"/{url.path}") for path in paths)
            near.append(Staged(first.destination, folder, manifest, *said))
        elif url.kind != "http" and not (url.is_bucket and destination.is_bucket):
            far.append(Staged(first.destination, "", "", *said))
    far.sort(key=lambda each: posixpath.basename(each.uri) not in url.path.split("/"))
    return near + far[:_MOST_FAR]


def _overlap(one: Url, other: Url) -> bool:
    """A URL that names no account may be in any."""
    if one.account and other.account and one.account != other.account:
        return False
    one, other = (Url(each.kind, each.path, each.bucket) for each in (one, other))
    return one.is_within(other) or other.is_within(one)
