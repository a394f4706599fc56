"""Turns a launch into what the supervisor needs."""

import json
import os
import shutil
import sys
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from airflow_mltrain.config import secrets
from airflow_mltrain.launcher import gpus
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.model import clock
from airflow_mltrain.model.bundle import Content
from airflow_mltrain.model.errors import BadArgument, Reason
from airflow_mltrain.model.inputs import argument_of
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.secrets import SecretRef
from airflow_mltrain.model.spec import JobSpec, Lease
from airflow_mltrain.model.urls import Url, local_stand_in, played_locally
from airflow_mltrain.storage.access import NodeAccess

from . import hardware, work
from .formats import LeaseTerms, Request
from .jobs import JobFolder
from .pools import Pools

# Airflow's environment holds its database's password and more, so a job gets only these.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_*", "PYTHONPATH"),
    *("LD_LIBRARY_PATH", "CUDA_*", "NVIDIA_*", "ROCR_*", "*_NUM_THREADS"),
    *("PIP_*", "SSL_CERT_*", "REQUESTS_CA_BUNDLE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
_CODE, _REQUIREMENTS = "code.zip", "requirements.zip"
_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)


def render(launch: Launch, job: JobFolder) -> Request:
    spec = launch.spec
    if not spec.command:
        raise BadArgument(
            "command", None, "is needed on conn_id='local', which runs no image's entrypoint."
        )
    for variable, reference in spec.secrets.items() if spec.is_strict else ():
        if not reference.is_airflows:
            fault, fix = "cannot be read on this machine.", "Use a 'variable:' or a 'connection:'."
            raise BadArgument(f"secrets[{variable!r}]", str(reference), fault, fix)
    pools, compute = Pools(job.root), spec.placement
    lease = compute if isinstance(compute, Lease) else None
    plan = _plan(launch, job, lease) if spec.launcher else None
    stop_time = spec.time_to_exit
    hard_limit = launch.run_limit + stop_time
    ending = Reason.BUDGET if lease and lease.ends_by_budget else Reason.DEADLINE
    slots = pools.slots_for(lease.pool if lease else compute, spec.nodes)
    # Time behind other work on our own pool has no limit but the lease's.
    expires = lease.expires + stop_time if lease else None
    if not (lease or slots):
        expires = clock.now() + hard_limit
    return Request(
        labels=launch.labels,
        created=clock.now(),
        expires=expires,
        nodes=spec.nodes,
        plan=json.loads(plan.to_json()) if plan else None,
        records=plan.records.address if plan and plan.records else None,
        command=launch.command,
        env={} if plan else launch.env,
        run_limit=launch.run_limit,
        hard_limit=hard_limit,
        stop_time=stop_time,
        pool=slots,
        lease=LeaseTerms(str(pools.lease_folder(lease.id)), lease.expires, ending)
        if lease
        else None,
        priority=(lease.priority if lease else spec.job_priority) or 0,
        gpus=spec.gpus if slots and gpus.VARIABLE not in spec.env else 0,
    )


def check_sources(spec: JobSpec, root: Path) -> None:
    for name, url in _sources(spec).items():
        if url.kind != "http" and not (path := local_stand_in(url, root)).exists():
            played = "" if url.kind == "file" else f" On conn_id='local' it is {path}."
            fix = "Stage it first, or correct the path."
            if "*" in url.path:
                fix = "A URL takes no pattern. Write Input(FOLDER, include='*.csv')."
            raise BadArgument(name, str(url), f"does not exist.{played}", fix)


def environment(launch: Launch, root: Path) -> dict[str, str]:
    """Give the supervisor's environment, which is the only way that secrets travel."""
    env = {
        name: value
        for name, value in os.environ.items()
        if any(fnmatch(name.upper(), pattern) for pattern in _INHERITED)
    }
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    for variable, reference in launch.spec.secrets.items():
        if not reference.is_airflows:
            name = f"secrets[{variable!r}], which on conn_id='local' is an Airflow variable,"
            env[variable] = secrets.resolve(name, SecretRef("variable", variable))
    env |= hardware.require(launch.spec)
    return {**env, **launch.secret_values, **_common_plan(launch, root)[1]}


def bundles(spec: JobSpec) -> dict[str, Content]:
    """No code is an empty bundle, so that the command runs in a folder that the launcher keeps.

    Otherwise `output_dir="out"` would have another path in each job, and go with a killed one.
    """
    packed = {_CODE: spec.code or _EMPTY_ZIP, _REQUIREMENTS: spec.requirement_files}
    return {name: each for name, each in packed.items() if isinstance(each, Content)}


def _common_plan(launch: Launch, root: Path, delivery: str = "") -> tuple[Plan, dict[str, str]]:
    """Give the plan and the secrets that it names. Folders play the buckets."""
    access = NodeAccess(mounted=lambda _, url: url.path if url.kind == "file" else None)

    def locate(name: str, url: Url) -> Location:
        return access.locate(name, played_locally(url, root))

    paths = {name: os.path.join(delivery, name) for name in bundles(launch.spec)}
    at = {name: Location("path", path, path) for name, path in paths.items()}
    return launch.plan(locate, at.get(_CODE), at.get(_REQUIREMENTS)), access.secrets


def _plan(launch: Launch, job: JobFolder, lease: Lease | None) -> Plan:
    spec = launch.spec
    plan, queries = _common_plan(launch, job.root, str(job.delivery))
    return replace(
        plan,
        activity_interval=1.0,
        code_is_bundle=_CODE in bundles(spec),
        work_dir=str(work.folder_of(job)),
        python=sys.executable,
        shared_dir=str(job.root / "cache"),
        private_env=list(queries),
        gpus=spec.gpus if shutil.which("nvidia-smi") else 0,
        nvidia_gpus=spec.gpus if spec.is_strict else 0,  # A DAG for GPUs runs on a laptop as it is.
        deadline=lease.expires if lease else None,
        deadline_reason="budget" if lease and lease.ends_by_budget else "deadline",
    )


def _sources(spec: JobSpec) -> dict[str, Url]:
    plain = {name: url for name, url in spec.inputs.items() if name not in spec.input_options}
    inputs = {argument_of(name): url for name, url in plain.items()}
    return {**inputs, "code": spec.code} if isinstance(spec.code, Url) else inputs
