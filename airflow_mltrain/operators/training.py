"""The story of a training task, which is the same on every backend."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Unpack

from airflow.sdk import Context
from typing_extensions import TypeVar

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.errors import BadArgument, Reason, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.limits import check_nodes
from airflow_mltrain.model.naming import JobIdentity
from airflow_mltrain.model.results import Result
from airflow_mltrain.model.spec import Adapted, JobSpec

from . import arguments, inputs, job_spec, map_keys, sweeps, types
from .base import generation, run_order, task_ref
from .failing import fails_fast
from .links import LINKS, publish_links
from .results import publish_result
from .tracking import TrackedOperator

if TYPE_CHECKING:
    from airflow_mltrain.lifecycle.handle import JobHandle
    from airflow_mltrain.lifecycle.watch import JobWatch
    from airflow_mltrain.model.route import Route

Placement = TypeVar("Placement", default=Any)


class TrainingOperator(TrackedOperator, Generic[Placement]):
    """The arguments that `SubmitBatchTask`, `K8sTrainingJob` and `VertexTrainingJob` share.

    Each takes a template or another task's output.

    :param conn_id: A connection of the operator's cloud, or `"local"` for this machine. Defaults
        to the pool's, or to `azure_batch_default`, `kubernetes_default` or `google_cloud_default`.
    :param command: A list runs with no shell, and `$MLTRAIN_NAME` in it is expanded on the node:
        as a whole item, after `flag=` or before `/path`. A string runs in `sh -c`.
    :param hyperparameters: A dict, appended to a list command as `--name=value`. The result and
        the Training page repeat it, and the command also finds it in `MLTRAIN_HYPERPARAMETERS`.
    :param flag_format: How one hyperparameter is written, like `"--{name} {value}"`, or
        `"{name}={value}"` for Hydra.
    :param image: The container image. With no `command`, its entrypoint runs.
    :param code: A file, a folder or a URL, whose content lands in the working directory.
        A relative path starts at the DAG file's folder.
    :param requirements: A list of pip requirements, or the path of a requirements file, a
        `pyproject.toml`, a `uv.lock` or a `pylock.toml`.
    :param setup: Shell commands that run before the command, in its container.
    :param launcher: `False` runs the command bare, for an image with no Python.
    :param env: Plain variables.
    :param secrets: Variables as references: `variable:KEY`, `connection:ID.password`,
        `k8s:SECRET/KEY` or `gsm:NAME`.
    :param inputs: From a name to a path, a URL, an earlier training's result, an `Input` or
        `PreviousOutput()`. The command finds each at `MLTRAIN_INPUT_<NAME>`.
    :param storage: Where the task keeps its code, log, checkpoints and output, in a folder of its
        own. Defaults to the pool's, then to `[mltrain] storage`.
    :param storage_conn_id: The connection for `storage` and for other URLs.
    :param output_uri: Another URL for the output. A mapped task adds its `map_key`, or else its
        map index, to this and to `checkpoint_uri`.
    :param checkpoint_uri: Another URL for checkpoints. Any run resumes from it, and none empties
        it.
    :param output_dir: Where the script writes its model, from its working directory or as an
        absolute path on the node. Defaults to a folder of ours, `MLTRAIN_OUTPUT_DIR`.
    :param checkpoint_dir: The same for its checkpoints, and it may be the same folder. Defaults
        to `MLTRAIN_CHECKPOINT_DIR`.
    :param checkpoint_marker: A pattern for the file that the script writes last in a checkpoint,
        like `"step-*/done"`. Known layouts, such as Hugging Face's, need none.
    :param resume_mode: `"auto"` resumes, but after a clear only if the code, the settings and the
        data are the same. `"always"` resumes then too, and `"never"` starts afresh.
    :param metric_patterns: For a script that only prints its metrics: from a name to a regular
        expression with one group, like `{"loss": r"loss: (\\S+)"}`.
    :param early_stop: For a mapped task: the metric by which to stop its hopeless trials, or a
        dict with `metric`, `mode`, `after` and `keep`. At report `after` (3), `after ÷ keep` and so
        on, a trial goes on only if it is within the best `keep` (a third). Otherwise it is skipped.
    :param cache: `True` returns an earlier run's result when the same work was already done. A
        duration, like `"7d"`, also bounds that result's age.
    :param tracking_conn_id: The connection to an MLflow server, which tracks the task as one run.
    :param cpus: For each node, like `2` or `"500m"`.
    :param memory: For each node, like `"16Gi"` or `"16GB"`.
    :param gpus: For each node. On a node that tasks share, each sees only its own.
    :param nodes: More than 1 makes one distributed job.
    :param max_runtime: For each of Airflow's tries: a `timedelta`, seconds or `"90m"`. 24 h by
        default.
    :param max_queue_time: How long to wait for capacity. 1 h by default, which leaves out the time
        behind other work on a pool of ours.
    :param stall_timeout: So long with no new log line, metric or checkpoint ends the job as
        `stalled`. Without it, the log warns after 30 minutes.
    :param keep_on_failure: How long to hold the nodes after the command has failed, for
        `mltrain jobs shell`. The hold counts against every limit.
    :param grace_period: The time between SIGTERM and SIGKILL. 30 s by default.
    :param max_preemptions: How many to survive without using up a retry. 10 by default.
    :param max_cost: The most that this task's attempts may cost together.
    :param price_per_hour: Of one node. Defaults to that of the pool's lease.
    :param wait: `False` returns a job handle at once, for `WaitForTask`.
    :param deferrable: Whether to free the worker while waiting. Follows
        `[operators] default_deferrable`.
    :param poll_interval: The longest time between two looks at the job. 10 s by default.
    :param labels: Labels for the job, which the result repeats.
    :param overrides: A dict, or a JSON or YAML file, merged into the service's own request.
    :param map_key: Names a mapped task's item, such as a store, in the place of its index. It may
        be a template of the other arguments, like `"{{ task.env.STORE }}"`.
    """

    CLOUD: ClassVar[str]
    """The name under which its backend is registered."""
    DEFAULT_CONN_ID: ClassVar[str]
    CLOUD_ONLY: ClassVar[tuple[str, ...]] = ("image", "cpus", "memory", "overrides")
    """The arguments that have no effect on `conn_id="local"`."""

    template_fields_renderers: ClassVar[dict[str, str]] = {
        "env": "json",
        "hyperparameters": "json",
        "inputs": "json",
        "overrides": "json",
    }
    operator_extra_links = LINKS

    wait: Any
    cache: Any
    map_key: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Last, so that it sees the others rendered.
        cls.template_fields = tuple(sorted(cls.template_fields, key=lambda name: name == "map_key"))

    def __init__(
        self,
        *,
        conn_id: types.Text = None,
        command: types.Command = None,
        hyperparameters: types.Hyperparameters = None,
        flag_format: types.FlagFormat = None,
        image: types.Text = None,
        code: types.Url = None,
        requirements: types.Requirements = None,
        setup: types.ShellCommands = None,
        launcher: types.Flag = None,
        env: types.Env = None,
        secrets: types.Secrets = None,
        inputs: types.Inputs = None,
        storage: types.WritableUrl = None,
        storage_conn_id: types.Text = None,
        output_uri: types.WritableUrl = None,
        checkpoint_uri: types.WritableUrl = None,
        output_dir: types.NodeFolder = None,
        checkpoint_dir: types.NodeFolder = None,
        checkpoint_marker: types.CheckpointMarker = None,
        resume_mode: types.ResumeMode = None,
        metric_patterns: types.MetricPatterns = None,
        early_stop: types.EarlyStop = None,
        cache: types.Cache = None,
        tracking_conn_id: types.Text = None,
        cpus: types.Cpus = None,
        memory: types.Size = None,
        gpus: types.CountOrZero = None,
        nodes: types.Count = None,
        max_runtime: types.Duration = None,
        max_queue_time: types.Duration = None,
        stall_timeout: types.Duration = None,
        keep_on_failure: types.DurationOrZero = None,
        grace_period: types.DurationOrZero = None,
        max_preemptions: types.CountOrZero = None,
        max_cost: types.Money = None,
        price_per_hour: types.Money = None,
        wait: types.Flag = True,
        labels: types.Labels = None,
        overrides: types.Overrides = None,
        map_key: types.MapKey = None,
        **kwargs: Unpack[types.WaitingArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())
        self._spec: JobSpec | None = None

    @fails_fast
    def execute(self, context: Context) -> Any:
        from airflow_mltrain.lifecycle.summary import Summary

        from .notices import log_notices

        with self._showing_refusals(context, has_run=context["ti"].try_number > 1):
            spec = self.job_spec(context)
            if spec.backend == LOCAL:
                job_spec.log_no_effect([name for name in self.CLOUD_ONLY if getattr(self, name)])
            log_notices(spec)
            self._check_tracking(context)
            map_keys.claim_for(spec, context)
            is_stopped = sweeps.join(spec, context)
            if cached := self._from_the_cache(context):
                return cached
            # A trial that was stopped keeps the job that it has, however that has ended.
            handle = self._submit_or_attach(spec.first_job if is_stopped else None, context)
        if arguments.flag("wait", self.wait):
            return self.wait_for(self._watch_of(handle, context), context)
        (summary := Summary(handle)).read()
        self.publish(summary.progress(), context)
        self.leave_sources(context)
        return handle.to_json()

    def after_wait(self, value: Json, context: Context) -> "Json | JobWatch":
        if (failure := self.conclude(value, context)) is None:
            return self._succeed(value["result"], context)
        if failure.reason is not Reason.PREEMPTED:
            raise failure
        spec, successor = self.job_spec(context), JobIdentity.from_labels(value["successor"])
        if (survived := successor.history.preemptions) > spec.max_preemptions:
            raise failure
        self.log.info("Preemption %d of %d: starting again.", survived, spec.max_preemptions)
        return self._watch_from(successor, context)

    @fails_fast
    def wait_again(self, context: Context) -> Any:
        first = self.job_spec(context).first_job
        return self.wait_for(self._watch_from(first, context), context)

    def on_kill(self) -> None:
        if self._polling:
            super().on_kill()
        elif spec := self._spec:
            _cancel_jobs(lambda: spec)
        self._end_killed_run()

    def abandon(self, context: Context) -> None:
        _cancel_jobs(lambda: self.job_spec(context))

    @classmethod
    def check_together(cls, given: Mapping[str, Any]) -> None:
        check_nodes(given, "nodes")
        if given.get("early_stop") and not given.get("wait", True):
            fault = "needs wait=True, since the task that waits compares the trials."
            fix = "To free the worker, pass deferrable=True."
            raise BadArgument("early_stop", given["early_stop"].metric, fault, fix)
        for name in ("cache", "tracking_conn_id"):
            if given.get(name) and given.get("wait") is False:
                fault = f"returns a job's handle, and {name}= needs its result."
                fix = "Leave one out. To free the worker, pass deferrable=True."
                raise BadArgument("wait", False, fault, fix)

    def adapt(self, given: dict[str, Any]) -> Adapted[Placement] | dict[str, Any]:
        """Turn this operator's own parsed arguments into fields of `JobSpec`, like `placement`.

        What it gives replaces the shared argument of the same name. It also runs for
        `conn_id="local"`, so it loads no SDK.
        """
        raise NotImplementedError

    def native_requests(self, context: Context) -> Json:
        from airflow_mltrain.lifecycle.submit import render

        self._cacheable(context)
        sweeps.check(spec := self.job_spec(context), context)
        return render(spec)

    def placeholder(self, context: Context) -> Json:
        from airflow_mltrain.lifecycle.handle import JobHandle, StoredJob
        from airflow_mltrain.model.launch import output_of

        spec = self.job_spec(context)
        if not arguments.flag("wait", self.wait):
            job = StoredJob({}, "<id>", spec.first_job.to_labels())
            return JobHandle(
                backend=spec.backend, conn_id=spec.conn_id, stored_job=job, task_id=self.task_id
            ).to_json()
        output, chosen = output_of(spec, spec.generation), dict(spec.hyperparameters)
        return Result(output_uri=str(output) if output else None, hyperparameters=chosen).to_json()

    def render_template(self, content: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        # Airflow reads this after the fields are rendered, and shows it in the index's place.
        if self.map_key is not None and _is_mapped(context):
            template = context.get("map_index_template")
            context["map_index_template"] = template or "{{ task.map_key }}"
        return super().render_template(content, context, *args, **kwargs)

    def _cacheable(self, context: Context) -> "Route | None":
        """Give what the cache is to know of this task, if it has one."""
        if not (self.cache and self.ARGUMENTS["cache"]("cache", self.cache)):
            return None
        from airflow_mltrain.lifecycle import cache

        cache.require_cacheable(route := self._as_a_route(context))
        return route

    def _as_a_route(self, context: Context) -> "Route":
        from airflow_mltrain.lifecycle import cache

        return cache.route_of(self.job_spec(context))

    def _from_the_cache(self, context: Context) -> Json | None:
        if not (route := self._cacheable(context)):
            return None
        from airflow_mltrain.lifecycle import cache

        if not (found := cache.look_up(self._on_own_stages(route, context))):
            return None
        if found.had_jobs:
            self.abandon(context)
        sweeps.enter_cached(route, found.reached)
        self._result = found.result
        if tracker := self._tracker(context):
            tracker.repeat(found.result["mlflow_run_id"])
        self.publish(found.progress, context)
        return publish_result(found.result, context, has_cache=True)

    def _succeed(self, result: Json, context: Context) -> Json:
        result = self._with_run_ended(result, context)
        self._result, route = result, None
        try:
            if result["state"] != "stopped" and (route := self._cacheable(context)):
                from airflow_mltrain.lifecycle import cache

                cache.remember(route, result)
        except (Refused, Unavailable) as error:
            self.log.warning("This training is not cached. %s", error)
        return publish_result(result, context, has_cache=route is not None)

    def _watch_from(self, job: JobIdentity, context: Context) -> "JobWatch":
        """Follow that job or a later one, even if it has failed. With neither, submit it."""
        with self._showing_refusals(context, has_run=True):
            return self._watch_of(self._submit_or_attach(job, context), context)

    def _watch_of(self, handle: "JobHandle", context: Context) -> "JobWatch":
        from airflow_mltrain.lifecycle.early_stop.sweep import sweep_of
        from airflow_mltrain.lifecycle.watch import JobWatch

        return JobWatch(handle, sweep=sweep_of(self.job_spec(context)))

    def _submit_or_attach(self, job: JobIdentity | None, context: Context) -> "JobHandle":
        from airflow_mltrain.lifecycle.submit import submit_or_attach

        spec = self._with_own_stages(self.job_spec(context), context)
        handle = submit_or_attach(self._joining_the_run(spec, context), job)
        publish_links(handle, context)
        return handle

    @contextmanager
    def _showing_refusals(self, context: Context, has_run: bool) -> Iterator[None]:
        from airflow_mltrain.lifecycle.refusal import describe_refusal

        try:
            yield
        except (Refused, TrainingFailed) as error:
            self.publish(describe_refusal(error, task_ref(context), self._spec, has_run), context)
            self._end_run_by(error, context)
            raise

    def _with_own_stages(self, spec: JobSpec, context: Context) -> JobSpec:
        if not spec.inputs:
            return spec
        from airflow_mltrain.lifecycle.inputs import staged_by_own_run

        return replace(spec, staged=staged_by_own_run(spec, inputs.receipts(context)))

    def _on_own_stages(self, route: "Route", context: Context) -> "Route":
        return route.with_specs(lambda spec: self._with_own_stages(spec, context))

    def _adapted(self, context: Context, **further: Any) -> dict[str, Any]:
        """`further` is what a target of `Train` takes beside this operator's own arguments."""
        given = further | self.with_files(context)
        given.update(self.adapt(given), order=run_order(context))
        return given

    def job_spec(self, context: Context) -> JobSpec:
        if self._spec is not None:
            return self._spec
        if self.outlets and not arguments.flag("wait", self.wait):
            fault = "would announce a model before it is trained, since wait=False."
            raise BadArgument("outlets", self.outlets, fault, "Move them to the WaitForTask.")
        given = self._adapted(context)
        conn_id = given.setdefault("conn_id", self.DEFAULT_CONN_ID)
        backend = backends.name_for(conn_id, self.CLOUD)
        self._spec = job_spec.build(given, task_ref(context), generation(context), backend)
        return self._spec


def _is_mapped(context: Context) -> bool:
    return getattr(context.get("ti"), "map_index", -1) not in (None, -1)


def _cancel_jobs(spec: Callable[[], JobSpec]) -> None:
    from airflow_mltrain.lifecycle.submit import cancel_jobs
    from airflow_mltrain.lifecycle.waiting import stop_quietly

    stop_quietly(lambda: cancel_jobs(spec()))
