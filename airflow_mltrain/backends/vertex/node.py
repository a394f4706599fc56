"""What a node is given: the launcher's plan, and the files that wait for it in the bucket."""

import gzip
import io
import re
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.model import clock
from airflow_mltrain.model.bundle import Bundle, Content
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.secrets import SecretRef
from airflow_mltrain.model.spec import WRITTEN, JobSpec
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.access import NodeAccess

from .placement import Package, Placement, content_digest

STARTER = "mltrain_starter"
"""The package form can only run a module, so this one, in a package of its own, runs a file."""

_STARTER_FILES = {
    "setup.py": "from setuptools import setup\n"
    f"setup(name={STARTER!r}, version='1', py_modules=[{STARTER!r}])\n",
    f"{STARTER}.py": "import os, sys\nos.execv(sys.executable, [sys.executable, *sys.argv[1:]])\n",
}
WORK_DIR = "/var/tmp/mltrain"
_MOUNTS = ("/gcs/", "/mnt/")
_STAGE_IT = "Copy it to 'gs://…' with StageData first."
_TOKEN_PATH = "/computeMetadata/v1/instance/service-accounts/default/token"


@dataclass(frozen=True)
class Project:
    """What the connection and the service say, and a dry run has to do without."""

    id: str
    secret_manager: str | None = None
    metadata_server: str | None = None
    clock_skew: float = 0.0
    is_bucket_elsewhere: bool = False
    """Whether that of `storage` is in another region than the job, or in several."""


class Files:
    """The files to upload before a job is created. Each is named after its content."""

    def __init__(self, spec: JobSpec[Placement]) -> None:
        self._spec = spec
        self.contents: dict[Url, Content] = {}

    def launcher(self) -> Location:
        return _locate("storage", self._add("launcher.pyz", launcher_zipapp()))

    def bundle(self, name: str, packed: Bundle | Url | None) -> Location | None:
        return _locate("storage", self._add(name, packed)) if isinstance(packed, Bundle) else None

    def starter(self) -> Url:
        return self._add(f"{STARTER}-1.tar.gz", _starter())

    def package(self, package: Package) -> Url:
        if package.content is None:
            return package.url
        return self._add(package.url.name, package.content)

    def _add(self, name: str, content: Content) -> Url:
        url = _require_records(self._spec) / paths.upload(content_digest(content), name)
        self.contents[url] = content
        return url


def _mounted(argument: str, url: Url) -> str | None:
    if url.kind == "gs":
        return f"/gcs/{url.bucket}/{url.path}".rstrip("/")
    if url.kind == "file" and url.path.startswith(_MOUNTS):
        return url.path
    if argument in WRITTEN:
        fault = "is not a place that a Vertex AI job can write to."
        raise BadArgument(argument, url, fault, "Write 'gs://…'.")
    if url.kind == "http" and url.query:
        fault = "has a query, which may be a signature that anyone who sees the job could read."
        raise BadArgument(argument, url, fault, _STAGE_IT)
    return None


def _locate(argument: str, url: Url) -> Location:
    out_of_reach = "is not a place that a Vertex AI job can read.", _STAGE_IT
    return NodeAccess(mounted=_mounted, out_of_reach=out_of_reach).locate(argument, url)


def plan(launch: Launch[Placement], project: Project, files: Files) -> Plan:
    """The plan of the nodes that train."""
    spec = launch.spec
    _require_records(spec)
    metadata_server = project.metadata_server or "http://metadata.google.internal"
    code = files.bundle("code.zip", spec.code)
    return replace(
        launch.plan(_locate, code, files.bundle("requirements.zip", spec.requirement_files)),
        secrets=secret_versions(spec.secrets, project.id),
        nodes=spec.placement.cluster.ranks,
        cluster_spec_env="CLUSTER_SPEC",
        instance_env="CLOUD_ML_JOB_ID",
        meeting_timeout=spec.max_queue_time,
        work_dir=WORK_DIR,
        # Vertex AI has no limit on queueing, so a job that nobody watches may start days late.
        deadline=clock.now() + project.clock_skew + spec.max_queue_time + launch.run_limit,
        secret_manager=project.secret_manager or "https://secretmanager.googleapis.com",
        google_token_url=metadata_server + _TOKEN_PATH,
    )


def for_parameter_server(of_ranks: Plan) -> Plan:
    """It is silent until Vertex AI ends the job. No rank waits for it, and it keeps nothing."""
    alone = replace(of_ranks, nodes=1, stall_timeout=None, keep_on_failure=0.0)
    return replace(alone, records=None, successes=None, output=None, checkpoints=None)


def _require_records(spec: JobSpec[Placement]) -> Url:
    records = spec.records
    if records is None or records.kind != "gs":
        raise BadArgument(
            "storage",
            spec.storage,
            "is not in Cloud Storage, through which a Vertex AI job gets its launcher and code, "
            "and gives its result.",
            "Write it like 'gs://BUCKET/runs' (or job_dir=), or pass launcher=False to run an "
            "image bare.",
        )
    return records


def secret_versions(secrets: Mapping[str, SecretRef], project: str) -> dict[str, str]:
    versions = {}
    for variable, reference in secrets.items():
        argument = f"secrets[{variable!r}]"
        if reference.kind != "gsm":
            raise BadArgument(
                argument,
                str(reference),
                "would put the secret's value in the job's spec, where anyone who sees the job "
                "can read it.",
                "Keep it in Secret Manager, and write 'gsm:NAME'.",
            )
        found = re.fullmatch(
            r"(?:projects/([^/]+)/secrets/)?([\w-]+)(?:/(?:versions/)?([\w-]+))?", reference.target
        )
        if not found:
            fix = (
                "Write 'gsm:NAME', 'gsm:NAME/VERSION' or "
                "'gsm:projects/PROJECT/secrets/NAME/versions/VERSION'."
            )
            raise BadArgument(argument, str(reference), "names no secret.", fix)
        owner, name, version = found[1] or project, found[2], found[3] or "latest"
        versions[variable] = f"gsm:projects/{owner}/secrets/{name}/versions/{version}"
    return versions


@cache
def _starter() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in _STARTER_FILES.items():
            entry = tarfile.TarInfo(f"{STARTER}-1/{name}")
            # A wheel is a zip file, which holds no date before 1980.
            entry.size, entry.mtime = len(text), 10**9
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)
