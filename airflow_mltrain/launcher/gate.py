"""Keeps a job from training once its task has moved on without having seen it end.

A start writes `entered` and then looks for `closed`. Airflow writes `closed` and then looks for
`entered`. So one of them sees the other, whatever their clocks say.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from .failure import failure_of, preempted
from .process.halt import Halt
from .protocol import paths
from .protocol.plan import Plan
from .records import Records


@contextmanager
def inside_gate(
    plan: Plan, records: Records | None, rank: int | None, halt: Halt
) -> Iterator[None]:
    """A start that is turned away stores nothing, since the task's folder is now another job's."""
    if not (plan.has_gate and records):
        yield
        return
    record = records.store
    entered, closed = (paths.gate(plan.generation, plan.job, it) for it in ("entered", "closed"))
    try:
        if rank == 0:
            halt.run(lambda: record.write(entered, b"1"))
        if halt.run(lambda: record.read(closed)):
            raise preempted("The task has gone on without this job, so it does not start.")
        yield
    finally:
        if rank == 0:
            # A duplicate of this job may still be inside.
            failure_of(lambda: records.duplicates() or record.delete([entered]))
