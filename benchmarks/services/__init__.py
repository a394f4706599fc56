"""The three services, each with jobs that run no process and that end when they are told to.

A service has `add_jobs(count)`, which gives running jobs; `say(job, line)` and `finish(job)`;
`requests`, the count so far; `budget`, the most that our waiters may send in a minute; and
`stock_waiter(job, start, interval)`, whose class is at `stock_classpath`.

A service `with_storage` gives its jobs a launcher and a bucket. It also has `add_trainers(count,
command)`, whose jobs really run, and `storage_reads`, the count so far.
"""

import contextlib
import importlib
import json

from benchmarks.triggerer import Waiter

BACKENDS = {"azure_batch": "Batch", "kubernetes": "Kubernetes", "vertex": "Vertex"}
SETTLED = 3600
"""A wait of this age has slowed to its `poll_interval`."""


def running(backend):
    return importlib.import_module(f"{__name__}.{backend}").running()


def with_storage(backend):
    return importlib.import_module(f"{__name__}.{backend}").with_storage()


@contextlib.contextmanager
def counted_bucket(run_server):
    """Give a gateway before a new server, and the arguments for a storage behind it."""
    import pytest

    from tests.support.gateway import before

    with (
        run_server() as server,
        pytest.MonkeyPatch.context() as patch,
        before(server, patch) as gateway,
    ):
        yield gateway, {"storage": server.new_url(), "storage_conn_id": gateway.server.conn_id}


def reads_through(gateway):
    return sum(request.method in ("GET", "HEAD") for request in list(gateway.asked))


def submit(operator, map_index):
    """Submit one task of a mapped operator, without looking for an earlier job."""
    from airflow_mltrain import backends
    from airflow_mltrain.lifecycle.handle import JobHandle
    from airflow_mltrain.model.launch import Launch
    from airflow_mltrain.model.naming import JobIdentity
    from tests.support.tasks import TaskInstance

    context = TaskInstance("benchmark", map_index).context(operator)
    spec = context["task"].job_spec(context)
    launch = Launch(spec, JobIdentity(spec.task.key, 1, spec.generation, spec.digest))
    backend = backends.for_jobs(spec.backend, spec.conn_id)
    return JobHandle.of(launch, backend.submit(backend.scope(spec), launch).job)


def our_waiter(job, start, age=0, streams_log=True):
    """The trigger that a task defers to at the default `poll_interval`, `age` seconds on."""
    from airflow_mltrain.lifecycle.waiting import Poller
    from airflow_mltrain.lifecycle.watch import JobWatch
    from airflow_mltrain.operators.waiting import DEFAULT_POLL_INTERVAL
    from airflow_mltrain.triggers import WaitTrigger

    poller = Poller(JobWatch(job, streams_log), DEFAULT_POLL_INTERVAL).to_json()
    return Waiter(*WaitTrigger(json.dumps(poller | {"began": start - age})).serialize(), start)
