"""Trains as a Kubernetes Job."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

from airflow_mltrain.backends.base import Check, WayIn
from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model import gpus
from airflow_mltrain.model.bundle import Bundle
from airflow_mltrain.model.errors import (
    AlreadyExists,
    Reason,
    Refused,
    TrainingFailed,
    Unavailable,
    UnreadableJob,
)
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import KEY_LABEL, LABELS_VERSION, VERSION_LABEL
from airflow_mltrain.model.spec import JobSpec, PoolSpec
from airflow_mltrain.model.status import JobRef, JobStatus, LogChunk, Scope
from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.storage import rclone
from airflow_mltrain.storage.credentials import choose_connection, storage_credentials
from airflow_mltrain.storage.record import RecordStores, read_report
from airflow_mltrain.storage.store import Store

from . import affinity, delivery, expiry, manifests, names, shell, survey
from .api import Api, OverQuota
from .cluster import parse_cluster
from .doctor import run_checks
from .identity import with_azure_identity
from .logs import Logs
from .nodes import Platform
from .objects import JOB_NAME_LABEL, K8sJob
from .placement import NO_NAMESPACE_YET, Placement
from .signin import Clusters
from .states import is_over, status_of, status_of_orphan
from .stopping import cancel_job, discard_cancelled, stop_pod, stop_sidecars
from .view import ClusterView, Events, job_named, list_pods

log = logging.getLogger(__name__)

_THIS_VERSION = f"{VERSION_LABEL}={LABELS_VERSION}"
_PLACEHOLDER_REMOTE = rclone.Remote({"type": "<from the connection>"}, {"key": "<secret>"})


class KubernetesBackend:
    log_reads_per_minute = 120.0

    def __init__(self, conn_id: str) -> None:
        self._clusters = Clusters(conn_id)
        self._logs = Logs()
        self._records = RecordStores()

    @staticmethod
    def render(launch: Launch[Placement]) -> Json:
        namespace = launch.spec.placement.namespace or NO_NAMESPACE_YET
        built = manifests.build(launch, namespace, lambda *_: _PLACEHOLDER_REMOTE)
        # Every submit begins with this dry run.
        for warning in built.warnings:
            log.warning("%s", warning)
        shared = [each for pair in built.filesystems for each in pair]
        items = [*shared, built.job, *map(_without_content, built.owned)]
        return {"apiVersion": "v1", "kind": "List", "items": items}

    def scope(self, spec: JobSpec[Placement]) -> Scope:
        return self._clusters.api(spec.placement.cluster, spec.placement.namespace).scope

    def check_pool(self, spec: JobSpec[Placement], pool: PoolSpec | None) -> None:
        """Only of GKE is it known which GPUs it can never have."""
        if spec.wanted_gpu and not any(kind.gke for kind in gpus.kinds_of(spec.wanted_gpu)):
            platform = Platform.ANY
            with contextlib.suppress(Refused):  # That target then gives way, if its turn comes.
                platform = survey.platform_of(self._api(self.scope(spec)))
            affinity.narrowed({}, spec, platform)

    def submit(self, scope: Scope, launch: Launch[Placement]) -> JobStatus:
        api, spec = self._api(scope), launch.spec
        built = _build(api, launch)
        expiry.check(launch, built.access)
        if built.upload and isinstance(spec.code, Bundle):
            Store(built.upload, spec.storage_conn_id).write("", spec.code)
        if spec.has_gate:
            # Its task's record has their history, and a search makes one every few minutes.
            discard_cancelled(api, ClusterView.of_task(api, launch.identity.key).jobs)
        with _quota_as_failure():
            for volume, claim in built.filesystems:
                if not api.get("persistentvolumeclaims", claim["metadata"]["name"]):
                    _ensure(api, volume)
                    _ensure(api, claim)
            job = _create(api, with_azure_identity(api, built))
            _complete(api, job, built.owned)
        return _placed(api, status_of(job, Events(api)))

    def repair(self, job: JobRef, launch: Launch[Placement]) -> None:
        api = self._api(job.scope)
        for found in _look_at(api, job).jobs:
            # One pod that has started had all it needs, and its Service was made before that.
            if launch.spec.launcher and any(pod.has_started for pod in found.pods):
                continue
            with _quota_as_failure():
                _complete(api, found, _as_mounted(api, found, _build(api, launch).owned))

    def find(self, scope: Scope, key: str) -> list[JobStatus]:
        api = self._api(scope)
        return _statuses(api, ClusterView.of_task(api, key))

    def status(self, job: JobRef) -> JobStatus | None:
        api = self._api(job.scope)
        return next(iter(_statuses(api, _look_at(api, job))), None)

    def statuses(self, scope: Scope) -> list[JobStatus]:
        # A week of successes would make this list long. Leaving out a job of which any rank has
        # ended makes its waiter take a look of its own, and that is also what stops its sidecars.
        # Nobody here waits for a later release's job.
        api = self._api(scope)
        view = ClusterView(api, _THIS_VERSION, "status.successful=0", "status.phase!=Succeeded")
        ours = [job for job in view.jobs if job.has_our_format]
        live = [job for job in ours if not is_over(job) and not job.outcome]
        return [_placed(api, status_of(job, view.events)) for job in live if _shows_its_pods(job)]

    def read_log(self, job: JobRef, cursor: Json, ended: bool) -> LogChunk:
        api = self._api(job.scope)
        return self._logs.read(api, list_pods(api, _selector(job)), cursor)

    def report(self, job: JobRef) -> Report | None:
        """The termination message holds 4 KiB and goes with its pod. A bucket has it all."""
        found = next(iter(_look_at(self._api(job.scope), job).jobs), None)
        if found and not found.has_our_format:
            return None
        short = found.report if found else None
        lacks_value = short and short.has_value and not short.value
        if short and not (short.metrics_are_cut or short.ranges_are_cut or lacks_value):
            return short
        stored = _stored_report(job, found.notes.to_json() if found else job.notes)
        if short and short.succeeded and stored and stored.succeeded:
            ranges = stored.metric_ranges
            return replace(short, metrics=stored.metrics, metric_ranges=ranges, value=stored.value)
        if short and short.succeeded and short.metrics_are_cut:
            log.warning("Only some metrics fit in the result. metrics.jsonl in storage has all.")
        return short or stored

    def record(self, job: JobRef) -> Store | None:
        if "records" not in job.notes:
            return None
        url, conn_id = parse_url("storage", job.notes["records"]), job.notes["storage_conn_id"]
        return self._records.open(url, conn_id, lambda: conn_id)

    def way_in(self, job: JobRef, rank: int) -> WayIn | None:
        found = next(iter(_look_at(self._api(job.scope), job).jobs), None)
        return shell.way_in(found, rank) if found else None

    def cancel(self, job: JobRef) -> None:
        api = self._api(job.scope)
        view = _look_at(api, job)
        for found in view.jobs:
            if found.has_our_format and found.outcome:
                stop_sidecars(api, found)
            elif not (found.has_ended or found.failing or found.is_cancelled):
                cancel_job(api, found)
        for pod in view.orphans():
            stop_pod(api, pod)

    def jobs(self, where: Mapping[str, str]) -> list[JobStatus]:
        api = self._api(where)
        view = ClusterView.complete(api, KEY_LABEL)
        return [_placed(api, status_of(job, view.events)) for job in view.jobs]

    def checks(self, where: Mapping[str, str]) -> Iterator[Check]:
        return run_checks(self._api(where), where)

    def _api(self, where: Mapping[str, str]) -> Api:
        """From a job's scope, or from the command line's options."""
        cluster, namespace = where.get("cluster"), where.get("namespace")
        return self._clusters.api(
            parse_cluster("cluster", cluster) if cluster else None,
            namespace and names.short_name("namespace", namespace),
        )


def _placed(api: Api, status: JobStatus) -> JobStatus:
    """A Job knows its namespace, but not its cluster."""
    return replace(status, job=replace(status.job, scope=api.scope))


def _shows_its_pods(job: K8sJob) -> bool:
    """False in the second after a pod has succeeded, and so has left the shared list."""
    return len(job.pods) >= int(job.status.get("active", 0))


def _selector(job: JobRef) -> str:
    """By every label, since a later generation may have taken the name of a Job that is gone."""
    if job.identity.unreadable:
        return f"{JOB_NAME_LABEL}={job.id}"
    return ",".join(f"{name}={value}" for name, value in job.identity.to_labels().items())


def _look_at(api: Api, job: JobRef) -> ClusterView:
    view = ClusterView.complete(api, _selector(job))
    # One that has lost a label, and has no pod yet, can be found only by its name.
    found = None if view.jobs else job_named(api, job.id)
    if found and job.identity in (found.submitted_as, found.identity):
        view.jobs.append(found)
    return view


def _statuses(api: Api, view: ClusterView) -> list[JobStatus]:
    for job in view.jobs:
        stop_sidecars(api, job)
    orphans = {pod.identity: status_of_orphan(pod, api.skew.seconds) for pod in view.orphans()}
    found = [*orphans.values(), *(status_of(job, view.events) for job in view.jobs)]
    return [_placed(api, status) for status in found]


def _build(api: Api, launch: Launch[Placement]) -> manifests.Manifests:
    given = launch.spec.storage_conn_id

    def open_remote(argument: str, url: Url) -> rclone.Remote:
        # An input may be in another cloud than the one that `storage_conn_id` opens.
        own = launch.spec.own_conn_id(argument)
        conn_id = given if argument == "storage" else choose_connection(url, own, given)
        return rclone.remote_for(storage_credentials(url, conn_id), url.bucket)

    is_choosy = launch.spec.wanted_gpu or launch.spec.wants_spot is not None
    platform = survey.platform_of(api) if is_choosy else Platform.ANY
    return manifests.build(launch, api.namespace, open_remote, platform)


def _without_content(manifest: Json) -> Json:
    shown = dict(manifest)
    for part, placeholder in (("stringData", "<secret>"), ("binaryData", "<zip file>")):
        if part in shown:
            shown[part] = dict.fromkeys(shown[part], placeholder)
    return shown


@contextlib.contextmanager
def _quota_as_failure() -> Iterator[None]:
    try:
        yield
    except OverQuota as error:
        advice = "Jobs that have ended count for a week: delete some, or have the quota raised."
        raise TrainingFailed(Reason.QUOTA, str(error), fix=advice) from None


def _create(api: Api, manifest: Json) -> K8sJob:
    try:
        return K8sJob(api.create(manifest))
    except AlreadyExists:
        # Without its key's label and with no pod, it is in no list that we would wait on.
        holder = job_named(api, manifest["metadata"]["name"])
        if holder and (problem := holder.identity.unreadable):
            state = status_of(holder, Events(api)).state
            raise UnreadableJob(holder.name, state.value, problem) from None
        raise


def _as_mounted(api: Api, job: K8sJob, owned: list[Json]) -> list[Json]:
    """A Job of the first release mounts one ConfigMap, and looks for the launcher in that too."""
    others = [each for each in owned if each["kind"] != "ConfigMap"]
    config_maps = [each for each in owned if each["kind"] == "ConfigMap"]
    if not config_maps or config_maps[-1]["metadata"]["name"] not in job.config_maps:
        return owned
    if together := delivery.in_one(*config_maps):
        return [*others, together]
    if api.is_taken({key: config_maps[-1][key] for key in ("apiVersion", "kind", "metadata")}):
        return others
    cancel_job(api, job)
    raise Unavailable(
        f"The Job {job.name} never got its files, and they no longer fit in its one ConfigMap. "
        "It has not started, so the next takes its place.",
        retry_after=1,
    )


def _ensure(api: Api, manifest: Json) -> None:
    with contextlib.suppress(AlreadyExists):
        api.create(manifest)


def _complete(api: Api, job: K8sJob, owned: list[Json]) -> None:
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": job.uid}
    try:
        for each in owned:
            _ensure(api, {**each, "metadata": {**each["metadata"], "ownerReferences": [owner]}})
    except Refused:
        # Its pod can never start, and would hold a node while it tried.
        if not any(pod.has_started for pod in job.pods):
            cancel_job(api, job)
            raise


def _stored_report(job: JobRef, notes: Json) -> Report | None:
    if "records" not in notes:
        return None
    try:
        with doubting():
            store = Store(parse_url("storage", notes["records"]), notes["storage_conn_id"])
            return read_report(store.read, job.identity)
    except Refused as error:
        # The bucket may be open to the pod's service account alone.
        log.warning("Could not read the stored result of %s: %s", job.id, error)
        return None
