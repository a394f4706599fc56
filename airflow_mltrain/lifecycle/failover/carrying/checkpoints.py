"""Copies, from one place for checkpoints to another, what a start would go on from."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from airflow_mltrain.launcher.checkpoints.lineage import Choice, Lineage
from airflow_mltrain.launcher.checkpoints.snapshots import FOLDER_OF_VERSION_1, Series, Snapshot
from airflow_mltrain.launcher.checkpoints.writers import Writers
from airflow_mltrain.launcher.protocol.plan import Plan
from airflow_mltrain.launcher.protocol.staging import short_hash
from airflow_mltrain.launcher.records import Records
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.storage.staging.ends import Destination

from .as_launcher import LOG, as_store, files_in
from .copying import Copying

if TYPE_CHECKING:
    from airflow_mltrain.launcher.log.stream import Log

log = logging.getLogger(__name__)


class Stock(NamedTuple):
    """What a start would go on from in one place, and then what it might go back to."""

    place: Destination
    choices: Sequence[Choice]

    @property
    def time(self) -> float:
        return self.choices[0].snapshot.time if self.choices else -1.0

    @property
    def trained(self) -> float:
        return self.choices[0].snapshot.trained if self.choices else 0.0


def stock_of(place: Destination, plan: Plan, record: Destination | None, said: "Log") -> Stock:
    """`record` is the task's folder that tells which generations succeeded."""
    records = Records(as_store(record), plan, "") if record else None
    return Stock(place, Lineage(as_store(place), plan, records, said, {}, {}).foresee())


def bring(stock: Stock, to: Destination, task: str, copying: Copying) -> None:
    """Copy the snapshots that are newer than what is there, and the notes that go with them."""
    theirs, ours = Writers(as_store(stock.place)), Writers(as_store(to))
    chosen = {each.series for each in stock.choices}
    seen = {each.series: each.seen for each in ours.all()}
    for writer in theirs.all():
        is_needed = writer.task == task or writer.series in chosen
        if is_needed and writer.seen > seen.get(writer.series, -1.0):
            copying.confirm()
            ours.write(writer)
    for series, snapshot in reversed(stock.choices):
        # Plain files become a snapshot, in the one series that needs no writer.
        _copy(snapshot, stock.place / series, to / (series or FOLDER_OF_VERSION_1), copying)


def _copy(snapshot: Snapshot, source: Destination, to: Destination, copying: Copying) -> None:
    """The copy has a name of its own, since a number means other files in another place.

    Its files take that number before the turn is written, and every later job counts on from it.
    So a manifest that comes late is never the newest.
    """
    series, mark = Series(as_store(to)), _mark(snapshot)
    newest = next(series.intact(LOG.say), None)
    if newest and (newest.time > snapshot.time or _mark(newest) == mark):
        return
    name, found, there = series.name_of_a_copy(mark), files_in(source), files_in(to)
    missing = {}
    for file, stored in snapshot.files.items():
        copy = there.get(f"{name}/{file}")
        if stored.link is None and not (copy and copy.size == stored.size):
            if not (original := found.get(f"{stored.snapshot}/{file}".lstrip("/"))):
                raise Unavailable(f"{snapshot.uri} changed while it was being copied.")
            missing[f"{name}/{file}"] = original
    log.info("Copying the checkpoint %s to %s.", snapshot.uri, to.url / name)
    progress = copying.copy(source, to, missing)
    copying.confirm()
    series.commit_copy(name, snapshot)
    log.info("%s", progress)


def _mark(snapshot: Snapshot) -> str:
    """The same for a snapshot and for all its copies."""
    files = sorted((name, at.size, at.modified) for name, at in snapshot.files.items())
    return f"copy{short_hash(repr((float(snapshot.time), files)))}"
