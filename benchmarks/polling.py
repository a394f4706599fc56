"""The requests that 200 deferred tasks send while they wait, and how late their logs are."""

import statistics
import time

from benchmarks.services import BACKENDS, SETTLED, our_waiter, running
from benchmarks.table import Row
from benchmarks.triggerer import PRINTED, check_still_waiting, sleep_until, triggerer

FEW, MANY = 10, 200
INTERVAL = 10
"""Our default, which the stock waiters are given too."""


def rows(backend):
    with running(backend) as service, triggerer(backend, service.stock_classpath) as run:

        def per_minute(waiter, jobs, seconds=3 * INTERVAL):
            waiters, warm = arriving(waiter, jobs)
            seen = run(waiters, warm + seconds + 1)
            rate = _rate(service, warm, seconds)
            check_still_waiting(seen.result())
            return rate

        def settled(job, start):
            return our_waiter(job, start, SETTLED, streams_log=False)

        def young(job, start):
            return our_waiter(job, start, streams_log=False)

        def stock(job, start):
            return service.stock_waiter(job, start, INTERVAL)

        jobs = service.add_jobs(FEW)
        few = per_minute(settled, jobs)
        jobs += service.add_jobs(MANY - FEW)
        many = per_minute(settled, jobs)
        at_first = per_minute(young, jobs, INTERVAL)
        theirs = per_minute(stock, jobs, 2 * INTERVAL)
        with_logs, lateness = _with_logs(service, run, jobs)
    name, unit, budget = BACKENDS[backend], "a minute", service.budget
    status = f"{name}: status requests, {MANY} tasks"
    return [
        Row(status, unit, many, theirs, "stock", "20 times fewer", theirs / 20),
        Row(status, unit, many, few, f"{FEW} tasks", "at most 3 times", 3 * few),
        Row(f"{status}, in their first minute", unit, at_first, theirs, "stock"),
        Row(
            f"{name}: all requests, with live logs",
            *(unit, with_logs, theirs, "stock", f"fewer, and under {budget}", min(theirs, budget)),
        ),
        Row(f"{name}: a log line is then late by, median", "s", lateness),
    ]


def arriving(waiter, jobs):
    """Give waiters that start evenly through one interval, and the time when all have."""
    for job in jobs:
        waiter(job, 0)  # The first call may have a job to make.
    start = time.time() + 1
    starts = (start + INTERVAL * index / len(jobs) for index in range(len(jobs)))
    return list(map(waiter, jobs, starts)), start + INTERVAL


def _rate(service, start, seconds):
    sleep_until(start)
    before, began = service.requests, time.time()
    sleep_until(start + seconds)
    return (service.requests - before) * 60 / (time.time() - began)


def _with_logs(service, run, jobs):
    """Each job prints one line. The median is known once more than half of them have come."""
    waiters, warm = arriving(lambda job, start: our_waiter(job, start, SETTLED), jobs)
    warm += INTERVAL  # A turn to read is used at the next poll, so reads begin an interval late.
    seen = run(waiters, warm + 3 * INTERVAL, lines=len(jobs) // 2 + 1)
    sleep_until(warm)
    before, began = service.requests, time.time()
    for job in jobs:
        service.say(job, f"{PRINTED} {time.time()}")
    lines = check_still_waiting(seen.result()).lines
    rate = (service.requests - before) * 60 / (time.time() - began)
    late = [came - float(text.split()[-1]) for came, text in lines]
    return rate, statistics.median(late + [float("inf")] * (len(jobs) - len(late)))
