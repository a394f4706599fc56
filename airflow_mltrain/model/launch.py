"""One job that is about to be submitted: its limits, and the plan for its launcher."""

import base64
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Generic, Literal

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.plan import InputTerms, Location, Plan
from airflow_mltrain.launcher.protocol.selection import Selection

from . import commands, hyperparameters, lengths
from .bundle import Bundle
from .errors import Refused
from .inputs import InputOptions, argument_of
from .naming import Generation, JobIdentity, fingerprint
from .spec import WIND_DOWN, JobSpec, Placement
from .urls import Url
from .work import settings_digest

Locate = Callable[[str, Url], Location]
"""Says how a node reaches a URL. It gets the argument's name, such as `inputs['data']`."""

_WHOLE = InputOptions(Selection())


@dataclass(frozen=True)
class Launch(Generic[Placement]):
    spec: JobSpec[Placement]
    identity: JobIdentity
    secret_values: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By variable, the secrets that Airflow holds. Placeholders in a dry run."""
    previous_output: Url | None = None
    meeting_key: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    def __post_init__(self) -> None:
        lengths.check_startable(self.spec, self.secret_values)

    @property
    def labels(self) -> dict[str, str]:
        return {**self.spec.labels, **self.identity.to_labels()}

    @property
    def flags(self) -> list[str]:
        """What follows the command, or the arguments of an entrypoint or a module."""
        spec = self.spec
        if spec.function or not commands.takes_flags(spec.command):
            return []
        return hyperparameters.to_flags(spec.hyperparameters, spec.flag_format)

    @property
    def command(self) -> list[str]:
        """With its flags. For an image's own entrypoint, it is only those."""
        return [*self.spec.command, *self.flags]

    @property
    def env(self) -> dict[str, str]:
        """The user's plain variables, and those of ours that the worker knows."""
        spec, task = self.spec, self.spec.task
        ours = {hyperparameters.VARIABLE: hyperparameters.to_json(spec.hyperparameters)}
        users = {**spec.tracking_env, **spec.env}
        if not spec.launcher:
            return users | ours if spec.hyperparameters else users
        return {
            **users,
            **ours,
            "MLTRAIN_DAG_ID": task.dag_id,
            "MLTRAIN_TASK_ID": task.task_id,
            "MLTRAIN_RUN_ID": task.run_id,
            "MLTRAIN_MAP_INDEX": str(task.map_index),
        }

    @property
    def run_limit(self) -> float:
        """Seconds after which the launcher stops the command."""
        return min(self._runtime_left, self._budget_left)

    @property
    def hard_limit(self) -> float:
        """Seconds of running after which the service itself must end the job."""
        if not self.spec.launcher:
            return self.run_limit
        return self.run_limit + self.spec.grace_period + WIND_DOWN

    @property
    def is_limited_by_budget(self) -> bool:
        return self._budget_left < self._runtime_left

    @property
    def limit_reason(self) -> Literal["budget", "deadline"]:
        """What a job fails as when it reaches `run_limit`."""
        return "budget" if self.is_limited_by_budget else "deadline"

    @property
    def _runtime_left(self) -> float:
        return self.spec.max_runtime - self.identity.history.run_seconds

    @property
    def _budget_left(self) -> float:
        spec = self.spec
        if spec.max_cost is None or spec.price is None:
            return float("inf")
        paid_for = spec.price.seconds_for(spec.max_cost, spec.nodes)
        return paid_for - self.identity.history.billed_seconds - spec.time_to_stop

    def plan(
        self,
        locate: Locate,
        bundle: Location | None = None,
        requirement_files: Location | None = None,
    ) -> Plan:
        """Fill in what is the same on every backend.

        `bundle` is where the packed code will be, and `requirement_files` where those will. With no
        place of their own, they travel in the plan.
        """
        spec, generation = self.spec, self.identity.generation.token
        records = locate("storage", spec.records) if spec.records else None
        if spec.output_uri:
            output: Location | None = locate("output_uri", spec.output_uri)
        else:
            output = records / paths.output(generation) if records else None
        if spec.checkpoint_uri:
            checkpoints: Location | None = locate("checkpoint_uri", spec.checkpoint_uri)
        else:
            checkpoints = records / paths.CHECKPOINTS if records else None
        code = locate("code", spec.code) if isinstance(spec.code, Url) else bundle
        inputs = self._locate_inputs(locate)
        return Plan(
            job=self.identity.name,
            generation=generation,
            digest=spec.digest,
            command=self.command,
            settings=settings_digest(spec) if spec.cache else "",
            env=self.env,
            secrets=dict.fromkeys(spec.secrets, "env"),
            code=code,
            code_is_bundle=isinstance(spec.code, Bundle),
            function=asdict(spec.function) if spec.function else None,
            requirements=list(spec.requirements),
            requirement_files=requirement_files or _as_text(spec.requirement_files),
            installer=spec.installer if spec.requirements else "pip",
            project=spec.uv_project,
            setup=list(spec.setup),
            inputs=inputs,
            input_terms=self._input_terms(inputs),
            input_copies={name: list(each) for name, each in spec.input_copies.items()},
            run=spec.task.run,
            records=records,
            successes=locate("storage", index) if (index := successes_of(spec)) else None,
            order=spec.order,
            output=output,
            checkpoints=checkpoints,
            checkpoints_are_users=spec.checkpoint_uri is not None,
            output_dir=spec.output_dir,
            checkpoint_dir=spec.checkpoint_dir,
            checkpoint_marker=spec.checkpoint_marker,
            resume_mode=spec.resume_mode,
            metric_patterns=dict(spec.metric_patterns),
            rung_metric=spec.early_stop.metric if spec.early_stop else "",
            rungs=spec.early_stop.rungs if spec.early_stop else [],
            # The log tells of a rung at once, but many jobs take turns to have theirs read.
            activity_interval=10.0 if spec.early_stop else Plan.activity_interval,
            nodes=spec.nodes,
            meeting_key=self.meeting_key if spec.nodes > 1 else "",
            gpus=spec.gpus,
            nvidia_gpus=spec.gpus,
            needs_gpus=spec.is_strict and bool(spec.gpus or spec.wanted_gpu),
            max_runtime=self.run_limit,
            limit_reason=self.limit_reason,
            ends_by=spec.ends_by,
            has_gate=spec.has_gate,
            stall_timeout=spec.stall_timeout,
            keep_on_failure=spec.keep_on_failure,
            submission=fingerprint(self.meeting_key) if spec.keep_on_failure else "",
            grace_period=spec.grace_period,
            earlier_attempts=self.identity.history.attempts,
            max_preemptions=max(0, spec.max_preemptions - self.identity.history.preemptions),
        )

    def _locate_inputs(self, locate: Locate) -> dict[str, Location]:
        spec, found = self.spec, {}
        previous = dict.fromkeys(spec.previous_outputs, self.previous_output)
        for name, url in {**spec.inputs, **previous}.items():
            try:
                if url:
                    found[name] = locate(argument_of(name), url)
            except Refused:
                # A script that streams from a bucket has its own access.
                if spec.input_options.get(name, _WHOLE).copy or not (url and url.is_bucket):
                    raise
        return found

    def _input_terms(self, located: Mapping[str, Location]) -> dict[str, InputTerms]:
        spec = self.spec
        terms = {name: InputTerms() for name in spec.previous_outputs if name not in located}
        for name in sorted({*spec.input_options, *spec.staged}):
            options, url = spec.input_options.get(name, _WHOLE), spec.inputs[name]
            at = located.get(name)
            # A script cannot open a claim's URL, nor that of a bucket which a folder plays.
            is_path = at and at.kind == "path" and (url.kind == "pvc" or at.uri != str(url))
            streams_from = None if options.copy else at.address if at and is_path else str(url)
            staged = spec.staged.get(name, ())
            terms[name] = InputTerms(options.selection, options.optional, streams_from, staged)
        return terms


def _as_text(bundle: Bundle | None) -> str | None:
    if not bundle:
        return None
    lengths.check_fits_in_a_plan(bundle)
    return base64.b64encode(bundle.content).decode()


def successes_of(spec: JobSpec) -> Url | None:
    """The index of the task's successes, in all runs."""
    series = spec.task.series(spec.map_key)
    return spec.storage / paths.successes(series) if spec.storage else None


def output_of(spec: JobSpec, generation: Generation) -> Url | None:
    """Where a job of this generation leaves its output, if anywhere."""
    if spec.output_uri is None and spec.launcher and spec.records:
        return spec.records / paths.output(generation.token)
    return spec.output_uri
