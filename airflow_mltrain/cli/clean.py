"""`mltrain clean`."""

from argparse import Namespace
from typing import Any

from airflow_mltrain.clean import Holding, clean
from airflow_mltrain.model.units import show_size

from . import services
from .console import Console, table
from .exits import Exit

_TOTALS = {"found": "can go", "done": "removed", "kept": "kept", "failed": "failed"}


def run(options: Namespace, console: Console) -> Exit:
    names = ("older_than", "delete", "outputs", "adopt", "storage_conn_id", "conn_id")
    given: dict[str, Any] = {name: getattr(options, name) for name in names}
    given |= services.where(options)
    cleaning = clean(options.storage, **given)
    console.answer(cleaning.to_json(), table(list(map(_row, cleaning.holdings))))
    for line in (*cleaning.skipped, *(f"mltrain: {error}" for error in cleaning.errors)):
        console.note(line)
    for outcome, word in _TOTALS.items():
        if sizes := [each.bytes for each in cleaning.holdings if each.outcome == outcome]:
            console.note(f"{len(sizes)} {word}, with {show_size(sum(sizes))}.")
    if any(each.outcome == "found" for each in cleaning.holdings):
        console.note("Nothing was changed. Add --delete to remove what can go.")
    elif not (cleaning.holdings or cleaning.errors):
        console.note("Nothing is that old.")
    return Exit.FAILED if cleaning.errors else Exit.OK


def _row(held: Holding) -> dict[str, object]:
    is_mapped = held.map_index not in (None, -1)
    return {
        "size": None if held.kind == "lease" else show_size(held.bytes),
        "kind": held.kind,
        "dag": held.dag_id,
        "task": f"{held.task_id}[{held.map_index}]" if is_mapped else held.task_id,
        "run": held.run_id,
        "last_used": held.last_used,
        "outcome": held.outcome,
        "name": held.name,
        "detail": held.detail,
    }
