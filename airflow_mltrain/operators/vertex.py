"""`VertexTrainingJob`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Unpack

from airflow.sdk import Context

from airflow_mltrain.backends.vertex import machines, placement
from airflow_mltrain.backends.vertex.arguments import ABOUT_MACHINES, adapt, cluster_of
from airflow_mltrain.backends.vertex.placement import Placement
from airflow_mltrain.model.limits import check_nodes
from airflow_mltrain.model.spec import Adapted
from airflow_mltrain.model.urls import Url

from . import arguments, types
from .base import is_literal, task_ref
from .failing import fails_fast
from .training import TrainingOperator
from .types import Parse

_Name = Annotated[types.Given, Parse(placement.parse_name)]


def _package_uris(name: str, value: object) -> list[Url]:
    texts = arguments.words(name, value if isinstance(value, list | tuple) else [value])
    urls = [arguments.url(name, text) for text in texts]
    placement.check_packages(name, urls)
    return urls


class VertexTrainingJob(TrainingOperator[Placement]):
    """Trains as a Vertex AI custom job. It takes every training argument.

    Give `image` with `command`, or `package_uris` with `python_module` and one of Google's
    prebuilt training images.

    :param project: Defaults to the connection's.
    :param region: `us-central1` by default.
    :param impersonation_chain: A service account to act as, or several that each lead to the next.
    :param package_uris: Source packages or wheels to install: `gs://` URLs, or files to upload.
    :param python_module: The module to run, such as `trainer.task`.
    :param args: Arguments for the module, the command or the image's entrypoint.
    :param job_dir: ML Engine's name for `storage`. The module gets it as `--job-dir`, to which a
        mapped task adds its map index.
    :param machine: A machine type, by Vertex AI's name or ML Engine's. By default, the smallest
        that fits `cpus`, `memory` and `gpus`.
    :param gpu_type: Such as `"T4"`, `"L4"` or `"NVIDIA_TESLA_A100"`. By default the machine's own,
        or else T4.
    :param worker_machine: The machine of every node but the first. Defaults to `machine`.
    :param worker_count: ML Engine's way to say `nodes`: those beside the master.
    :param parameter_server_count: Nodes beyond `nodes` that run until the others have finished.
    :param parameter_server_machine: `n1-standard-4` by default.
    :param scale_tier: ML Engine's `BASIC`, `BASIC_GPU`, `STANDARD_1`, `PREMIUM_1` or `CUSTOM`.
    :param spot: Whether to use machines that cost less and can be preempted.
    :param flex_start: Whether to queue for scarce GPUs, for up to `max_queue_time`.
    :param disk: The size of each boot disk, from `"100GB"`.
    :param service_account: The account that the job runs as. `secrets` needs one.
    :param network: A VPC network to peer with, as `projects/NUMBER/global/networks/NAME`.
    :param encryption_key: The full name of a Cloud KMS key in the job's region.
    """

    CLOUD = "vertex"
    DEFAULT_CONN_ID = "google_cloud_default"
    FOREIGN_NAMES: ClassVar[Mapping[str, str]] = {
        "gcp_conn_id": "conn_id",
        "project_id": "project",
        "location": "region",
        "machine_type": "machine",
        "environment_variables": "env",
        "training_encryption_spec_key_name": "encryption_key",
    }
    CLOUD_ONLY = (
        *TrainingOperator.CLOUD_ONLY,
        *("project", "region", "impersonation_chain", "machine", "gpu_type", "worker_machine"),
        *("parameter_server_count", "parameter_server_machine", "spot", "flex_start", "disk"),
        *("service_account", "network", "encryption_key"),
    )

    def __init__(
        self,
        *,
        project: _Name = None,
        region: _Name = None,
        impersonation_chain: Annotated[types.Items, Parse(placement.parse_chain)] = None,
        package_uris: Annotated[types.Items | types.Path, Parse(_package_uris)] = None,
        python_module: _Name = None,
        args: Annotated[types.Items, Parse(arguments.words, verbatim=True)] = None,
        job_dir: types.WritableUrl = None,
        machine: types.Text = None,
        gpu_type: Annotated[types.Given, Parse(machines.parse_gpu_type)] = None,
        worker_machine: types.Text = None,
        worker_count: types.CountOrZero = None,
        parameter_server_count: types.CountOrZero = None,
        parameter_server_machine: types.Text = None,
        scale_tier: types.Text = None,
        spot: types.Flag = None,
        flex_start: types.Flag = None,
        disk: Annotated[int | types.Given, Parse(placement.parse_disk)] = None,
        service_account: _Name = None,
        network: _Name = None,
        encryption_key: _Name = None,
        **kwargs: Unpack[types.TrainingArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())
        self._map_index = -1
        self._check_machines()

    @classmethod
    def check_together(cls, given: Mapping[str, Any]) -> None:
        super().check_together(given)
        check_nodes(given, "worker_count", "parameter_server_count")

    @fails_fast
    def _check_machines(self) -> None:
        """Find a contradiction when the DAG is parsed, unless a template may yet resolve it."""
        given = {name: getattr(self, name) for name in sorted(ABOUT_MACHINES)}
        given = {name: value for name, value in given.items() if value is not None}
        if is_literal(given):
            cluster_of({name: self.ARGUMENTS[name](name, value) for name, value in given.items()})

    def _adapted(self, context: Context, **further: Any) -> dict[str, Any]:
        self._map_index = task_ref(context).map_index
        return super()._adapted(context, **further)

    def adapt(self, given: dict[str, Any]) -> Adapted[Placement]:
        return adapt(given, self.dag_folder, self._map_index)
