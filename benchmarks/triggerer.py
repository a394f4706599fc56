"""Runs triggers on one event loop, as Airflow's triggerer does, in a process with no server."""

import asyncio
import contextlib
import json
import logging
import pkgutil
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from benchmarks.processes import fresh_process

PRINTED = "printed at"
"""How a line starts that a benchmark had its job print. A service adds lines of its own."""
_TICK = 0.02
_LONGEST_WAIT_FOR_LINES = 600


class Waiter(NamedTuple):
    """A trigger as Airflow stores it, and the time at which to start it."""

    classpath: str
    arguments: dict
    start: float


@dataclass
class Seen:
    events: dict = field(default_factory=dict)
    """The time and the payload, by the waiter's index."""
    lines: list = field(default_factory=list)
    """The time and the text of each such line that reached the task's log."""
    metrics: dict = field(default_factory=dict)
    """By the waiter's index, the time of each push of the page's XCom and its curves' ends."""
    longest_block: float = 0.0
    longest_block_cpu: float = 0.0
    """The most processor time that went by between two ticks, which other work hardly changes."""
    cpu_seconds: float = 0.0
    added_bytes: int = 0


class _Task:
    """Takes the place of the XCom table, which is all that the page reads."""

    task_id = None

    def __init__(self, pushed):
        self._pushed = pushed

    def xcom_push(self, key, value):
        points = json.loads(json.dumps(value)).get("curves", {}).get("points")
        if points:
            self._pushed.append((time.time(), {name: each[-1][1] for name, each in points.items()}))


@contextlib.contextmanager
def triggerer(backend, *classpaths):
    """Give a function that takes the arguments of `_run`, and gives a future of `Seen`."""
    with fresh_process() as process:
        process.submit(_load, backend, classpaths).result()
        yield lambda *arguments, **options: process.submit(_run, *arguments, **options)


def _load(backend, classpaths):
    from airflow_mltrain import backends

    # The stock Kubernetes trigger never closes its session, and asyncio says so for each.
    logging.getLogger("asyncio").addFilter(lambda record: "Unclosed" not in record.getMessage())
    backends.backend_class(backend)
    for name in ("airflow_mltrain.triggers", "airflow_mltrain.lifecycle.watch", *classpaths):
        pkgutil.resolve_name(name)


def _run(waiters, until, lines=0, pushes=False):
    """Run until each has fired, or until that time has passed and so many lines have come."""
    seen, process = Seen(), psutil.Process()
    handler = logging.Handler()
    handler.addFilter(lambda record: record.getMessage().startswith(PRINTED))
    handler.emit = lambda record: seen.lines.append((time.time(), record.getMessage()))
    training = logging.getLogger("airflow_mltrain.training")
    training.handlers, training.propagate = [handler], False
    training.setLevel(logging.INFO)
    memory, cpu = process.memory_info().rss, time.process_time()

    async def wait(index, waiter):
        await asyncio.sleep(waiter.start - time.time())
        trigger = pkgutil.resolve_name(waiter.classpath)(**waiter.arguments)
        if pushes:
            trigger.task_instance = _Task(seen.metrics.setdefault(index, []))
        async for event in trigger.run():
            seen.events[index] = time.time(), event.payload

    async def start_all(group, tasks):
        for index, waiter in enumerate(waiters):
            tasks.append(group.create_task(wait(index, waiter)))
            await asyncio.sleep(0)

    def is_over():
        patience = _LONGEST_WAIT_FOR_LINES if len(seen.lines) < lines else 0
        return len(seen.events) == len(waiters) or time.time() >= until + patience

    async def watch():
        async with asyncio.TaskGroup() as group:
            tasks = []
            tasks.append(group.create_task(start_all(group, tasks)))
            while not is_over():
                before, cpu_before = time.perf_counter(), time.process_time()
                await asyncio.sleep(_TICK)
                seen.longest_block = max(seen.longest_block, time.perf_counter() - before - _TICK)
                used = time.process_time() - cpu_before
                seen.longest_block_cpu = max(seen.longest_block_cpu, used)
            seen.cpu_seconds = time.process_time() - cpu
            seen.added_bytes = process.memory_info().rss - memory
            for task in tasks:
                task.cancel()

    asyncio.run(watch())
    return seen


def sleep_until(moment):
    time.sleep(max(0.0, moment - time.time()))


def check_still_waiting(seen):
    if seen.events:
        raise RuntimeError(f"A trigger fired while its job ran: {next(iter(seen.events.values()))}")
    return seen
