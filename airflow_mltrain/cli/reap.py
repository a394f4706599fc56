"""`mltrain reap`."""

from argparse import Namespace
from dataclasses import asdict

from airflow_mltrain.reap import reap

from . import services
from .console import Console, table
from .exits import Exit


def run(options: Namespace, console: Console) -> Exit:
    where = services.where(options)
    reaping = reap(options.conn_id, delete=options.delete, timeout=options.timeout, **where)
    columns = ("kind", "name", "action", *["outcome"] * options.delete, "detail")
    rows = [{name: fields[name] for name in columns} for fields in map(asdict, reaping.leftovers)]
    console.answer(reaping.to_json(), table(rows))
    for line in (*reaping.skipped, *(f"mltrain: {error}" for error in reaping.errors)):
        console.note(line)
    if rows and not options.delete:
        console.note("Nothing was changed. Add --delete to remove these.")
    elif not (rows or reaping.errors):
        console.note("Nothing has expired.")
    return Exit.FAILED if reaping.errors else Exit.OK
