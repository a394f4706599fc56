"""Idle nodes and held worker slots in one run on Batch, by the stand-in's clock."""

import contextlib
import statistics
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

from benchmarks.table import Row

TRAINING_SECONDS = range(330, 630, 60)
"""Spread through one autoscale interval, since where a training ends in it decides the wait."""
STAGING_SECONDS = 60
BETWEEN_TASKS = 5
"""What Airflow takes to start a task, or to resume one."""
FORMULA = """\
$known = $PendingTasks.GetSamplePercent(TimeInterval_Minute * 2) > 0;
$TargetDedicatedNodes = $known ? min(max($PendingTasks.GetSample(1)), 4) : 1;
$NodeDeallocationOption = taskcompletion;
"""
"""It goes by the newest sample alone, and so lets go of a node sooner than an average would."""
_MACHINE = {
    "vm_publisher": "canonical",
    "vm_offer": "ubuntu-24_04-lts",
    "vm_sku": "server",
    "vm_node_agent_sku_id": "batch.node.ubuntu 24.04",
}


def rows():
    ready, billed = zip(*(_idle(run) for run in (_five_steps, _plain_formula)), strict=True)
    held = [_held(run) for run in (_five_steps_on_a_fixed_pool, _stock_on_a_fixed_pool)]
    idle, beside = "Batch: idle node time in a five-step run", "5-minute formula"
    return [
        Row(idle, "s", *ready, beside, "at most a fifth", ready[1] / 5),
        Row(
            f"{idle}, with boot and removal", "s", *billed, beside, "at most a fifth", billed[1] / 5
        ),
        Row("Batch: worker slot held while waiting, deferrable", "s", *held, "stock", "none", 0),
    ]


def _idle(run):
    """Give the mean time that nodes were up with no task, and that they were billed with none."""
    ready, billed = [], []
    for seconds in TRAINING_SECONDS:
        with _simulation(seconds) as (batch, _):
            run(batch)
            batch.advance(1800)
            if [task.exit_code for task in batch.tasks] != [0] or batch.billing_nodes:
                raise RuntimeError(f"{run.__name__} did not train once and end with no nodes.")
            unavoidable = len(batch.all_nodes) * (batch.timing.boot + batch.timing.leave)
            ready.append(batch.idle_node_seconds - unavoidable)
            billed.append(batch.idle_node_seconds)
    return statistics.mean(ready), statistics.mean(billed)


def _held(run):
    with _simulation(TRAINING_SECONDS[0]) as (batch, worker_sleeps):
        run(batch)
        return sum(worker_sleeps)


@contextlib.contextmanager
def _simulation(training_seconds):
    """Give an account whose clock moves when either side sleeps, and the sleeps on a worker."""
    from airflow.providers.microsoft.azure.hooks import batch as stock_hook

    from airflow_mltrain import backends, triggers
    from airflow_mltrain.model import clock
    from benchmarks.services.azure_batch import account
    from tests.standins.azure_batch.scripted import Outcome

    worker_sleeps = []

    def on_a_worker(seconds):
        worker_sleeps.append(seconds)
        batch.advance(seconds)

    async def in_the_triggerer(seconds):
        batch.advance(seconds)

    with (
        account() as batch,
        mock.patch.multiple(clock, now=batch.clock.now, sleep=on_a_worker),
        mock.patch.object(stock_hook, "time", SimpleNamespace(sleep=on_a_worker)),
        mock.patch.object(triggers.asyncio, "sleep", in_the_triggerer),
    ):
        backends.forget()
        batch.script(lambda task: Outcome(seconds=training_seconds))
        yield batch, worker_sleeps


def _five_steps(batch, **pool_arguments):
    from airflow_mltrain import ProvisionPool, ScaleToZero, SubmitBatchTask, WaitForTask
    from tests.support.tasks import TaskInstance

    def run(kind, **arguments):
        task = TaskInstance("benchmark")
        value = task.run(kind(task_id=kind.__name__, deferrable=True, **arguments))
        batch.advance(BETWEEN_TASKS * (1 + len(task.deferrals)))
        return value

    pool = run(ProvisionPool, max_nodes=4, **pool_arguments)
    batch.advance(STAGING_SECONDS + BETWEEN_TASKS)
    job = run(SubmitBatchTask, compute=pool, command=["true"], wait=False)
    run(WaitForTask, job=job)
    run(ScaleToZero, compute=pool)


def _five_steps_on_a_fixed_pool(batch):
    _five_steps(batch, min_nodes=1)


def _plain_formula(batch):
    """The data is staged first, so that no node waits for it."""
    scaling = {"enable_auto_scale": True, "auto_scale_formula": FORMULA}
    operator = _stock_operator(**scaling)
    # The operator cannot set the interval, which is 15 minutes by default. It reuses this pool.
    scaling["auto_scale_evaluation_interval"] = timedelta(minutes=5)
    hook = operator.hook
    hook.create_pool(hook.configure_pool("stock", "Standard_D4s_v3", **_MACHINE, **scaling))
    operator.execute({})


def _stock_on_a_fixed_pool(batch):
    from airflow.sdk.exceptions import TaskDeferred

    with contextlib.suppress(TaskDeferred):
        _stock_operator(target_dedicated_nodes=1, deferrable=True).execute({})


def _stock_operator(**arguments):
    from airflow.providers.microsoft.azure.operators.batch import AzureBatchOperator

    return AzureBatchOperator(
        task_id="train",
        batch_pool_id="stock",
        batch_pool_vm_size="Standard_D4s_v3",
        batch_job_id="stock",
        batch_task_id="train",
        batch_task_command_line="true",
        **_MACHINE,
        **arguments,
    )
