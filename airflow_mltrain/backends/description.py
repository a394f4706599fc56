"""All that the operators, the command line, `reap` and the page know of a backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Description:
    """Registered in the entry point group `airflow_mltrain.backends`, under the backend's name.

    Every command loads it, so it names code as `"module:name"` and imports no SDK.
    """

    title: str
    """What people call the service."""
    backend: str
    """The class that follows `JobBackend` and `JobSurvey`."""
    requirement: str | None = None
    """What to install when that class cannot be imported."""
    connection_types: tuple[str, ...] = ()
    """The types of Airflow connection that lead the command line to it."""
    operators: tuple[str, ...] = ()
    """The names of its training operators, which the page shows before they report a job."""
    operators_module: str = "airflow_mltrain"
    """Where `mltrain doctor --run` finds the first of those."""
    target: str | None = None
    """The training operator whose arguments a target of `Train` takes. By default, that first."""
    chooses_machines: bool = False
    """Whether that operator's `adapt` acts on `gpu_type` and `spot`. If not, they are refused."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The options that tell the command line and `reap` where to look, each with its help."""
    chosen_by: str | None = None
    """The one of those that leads to it whatever the connection's type.

    On a target of `Train`, its parsed value may have `connection_types` of its own.
    """
    storage_options: tuple[str, ...] = ("storage", "storage_conn_id")
    """Those that `mltrain doctor` takes as well."""
    storage_scheme: str = "/"
    """What `mltrain render` puts before a URL that only a real run knows, like `"s3://"`."""
    console_url: str | None = None
    """The page to link for a job that has none of its own."""
    shares_our_disk: bool = False
    """Whether a path means the same on the worker as on its nodes."""
    nodes_use_connections: bool = False
    """Whether its nodes open each bucket with a connection, such as that of an `Input`."""
    takes_airflows_secrets: bool = True
    """Whether a job can be given a Variable or a connection's password without showing it."""
    has_pools: bool = False
    """Whether the class also follows `PoolBackend` and `PoolAdmin`."""
    pool_names_ignore_case: bool = False
    filesystems: str | None = None
    """The module that follows `FilesystemAdmin`, if the service has file systems to reap."""
    waits: Mapping[str, str] = field(default_factory=dict)
    """The class of each `Wait` of its own, by its `KIND`."""
