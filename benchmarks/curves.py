"""How late a point reaches the page's data while 200 jobs run, and the requests that it takes."""

import contextlib
import json
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from benchmarks.polling import arriving
from benchmarks.services import BACKENDS, SETTLED, our_waiter, with_storage
from benchmarks.table import Row
from benchmarks.triggerer import check_still_waiting, sleep_until, triggerer

SCRIPTED, REAL = 195, 5
WINDOW = 90
"""Seconds, which are three of a launcher's intervals."""
_TIME_TO_ARRIVE = 60
# Each point's value is the time at which it reached the disk.
_TRAINER = """
import itertools, json, os, time
for step in itertools.count():
    with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as file:
        print(json.dumps({"step": step, "written": time.time() - ZERO}), file=file)
    time.sleep(1)
"""


def rows(backend):
    zero = time.time()
    with with_storage(backend) as service, triggerer(backend) as run:
        real = service.add_trainers(REAL, ["python3", "-c", _TRAINER.replace("ZERO", str(zero))])
        scripted = service.add_jobs(SCRIPTED)
        # Spread among the others, so that they wait their turns as any job does.
        jobs = list(scripted)
        for index, job in enumerate(real):
            jobs.insert(index * len(scripted) // REAL, job)
        with _writing_activity(scripted):
            waiters, warm = arriving(lambda job, start: our_waiter(job, start, SETTLED), jobs)
            warm += 20
            seen = run(waiters, warm + WINDOW + _TIME_TO_ARRIVE, pushes=True)
            sleep_until(warm)
            before = service.requests, service.storage_reads
            sleep_until(warm + WINDOW)
            after = service.requests, service.storage_reads
            seen = check_still_waiting(seen.result())
    requests, reads = (
        (end - start) * 60 / WINDOW for start, end in zip(before, after, strict=True)
    )
    late = [
        _lateness(seen.metrics[jobs.index(job)], moment, zero)
        for job in real
        for moment in range(math.ceil(warm), int(warm) + WINDOW)
    ]
    name, budget = f"{BACKENDS[backend]}, {len(jobs)} jobs with curves", service.budget
    median = statistics.median(late)
    return [
        Row(f"{name}: a point is late by, median", "s", median, target="under 30", limit=30),
        Row(f"{name}: a point is late by, at most", "s", max(late)),
        Row(
            f"{name}: service requests",
            "a minute",
            requests,
            target=f"under {budget}",
            limit=budget,
        ),
        Row(
            f"{name}: storage reads for each",
            "a minute",
            reads / len(jobs),
            target="at most 4",
            limit=4,
        ),
    ]


def _lateness(pushes, moment, zero):
    """Of a point that reached the disk at this moment."""
    shown = (at for at, ends in pushes if zero + ends.get("written", -math.inf) >= moment)
    return next(shown, math.inf) - moment


@contextlib.contextmanager
def _writing_activity(jobs):
    """Play their launchers: each writes six full curves at a launcher's pace."""
    from airflow_mltrain.launcher.protocol import paths
    from airflow_mltrain.launcher.protocol.activity import Activity, job_key

    done, interval = Event(), Activity().interval
    points = {f"metric {n}": [(x, 1 / (x + n + 3)) for x in range(240)] for n in range(6)}
    curves = json.loads(json.dumps({"axis": "step", "points": points}))

    def write():
        due = time.time()
        while True:
            for job in jobs:
                if done.wait(max(0.0, (due := due + interval / len(jobs)) - time.time())):
                    return
                key = job_key(job.job.identity.generation.token, job.job.identity.name)
                activity = Activity(written=due, phases={key: [("training", due)]}, curves=curves)
                job.open_backend().record(job.job).write(
                    paths.ACTIVITY, activity.to_json().encode()
                )

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write)
        try:
            done.wait(interval)
            yield
        finally:
            done.set()
        writing.result()
