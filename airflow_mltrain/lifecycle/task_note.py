"""What a task's folder says of its task, for `clean`, which has no DAG and no database."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from airflow_mltrain.model.formats import Format
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.status import Scope
from airflow_mltrain.model.urls import Url

from .handle import JobHandle


class Where(Struct, frozen=True):
    backend: str
    conn_id: str
    scope: Scope


class TaskNote(Format, frozen=True, kw_only=True):
    """Each generation has one, which its latest try wrote."""

    deployment: str
    """A hash of its name."""
    key: str
    dag_id: str
    task_id: str
    run_id: str
    map_index: int = -1
    has_retries_left: bool = False
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    """The places that the user named."""
    home: str | None = None
    """For a `Train`, the folder that has its turns."""
    where: Where | None = None

    @classmethod
    def of(cls, spec: JobSpec, job: JobHandle | None, route: Route | None = None) -> Self:
        task, specs = spec.task, [each.spec for each in route.targets] if route else [spec]
        writers: Sequence[JobSpec | Route] = [*specs, route] if route else specs
        return cls(
            deployment=fingerprint(task.deployment),
            key=task.key,
            dag_id=task.dag_id,
            task_id=task.task_id,
            run_id=task.run_id,
            map_index=task.map_index,
            has_retries_left=spec.generation.has_retries_left,
            reads=_stored([url for it in specs for url in (it.code, *it.inputs.values())]),
            writes=_stored([url for it in writers for url in (it.output_uri, it.checkpoint_uri)]),
            home=str(route.record) if route else None,
            where=Where(job.backend, job.conn_id, job.job.scope) if job else None,
        )


def _stored(places: Sequence[object]) -> tuple[str, ...]:
    return tuple(sorted({str(it) for it in places if isinstance(it, Url) and it.kind != "http"}))
