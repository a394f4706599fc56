"""Builds the request that creates a custom job, in the JSON of Vertex AI's REST reference."""

import math
import re
from dataclasses import replace

from google.cloud.aiplatform_v1.types import AcceleratorType

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.plan import LONGEST_PLAN, PLAN_VARIABLE, Plan
from airflow_mltrain.model import hyperparameters, lengths
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch

from . import machines, node, notes
from .jobs import Message
from .machines import Machine
from .node import Files, Project
from .overrides import apply_overrides, as_message
from .placement import Placement
from .wrapping import PARAMETER_SERVER_POOL

_LONGEST_FLEX_START = 7 * 86400
_MOST_LABELS = 64
_MOST_VARIABLES = 100
_OUTPUT_FOLDERS = {
    "AIP_MODEL_DIR": "model",
    "AIP_CHECKPOINT_DIR": "checkpoints",
    "AIP_TENSORBOARD_LOG_DIR": "logs",
}


def build(launch: Launch[Placement], project: Project, files: Files) -> Json:
    """Give the `CustomJob`, and add to `files` what it needs to find in the bucket."""
    spec = launch.spec
    placement = spec.placement
    if not spec.image:
        example = "a prebuilt training image" if placement.python_module else "a container image"
        raise BadArgument("image", None, "is needed on Vertex AI.", f"Name {example}.")
    directory = None if project.is_bucket_elsewhere else _output_directory(launch)
    job = {
        "displayName": launch.identity.name,
        "labels": _labels(launch),
        "encryptionSpec": placement.encryption_key and {"kmsKeyName": placement.encryption_key},
        "jobSpec": _without_blanks(
            workerPoolSpecs=_pools(launch, project, files),
            scheduling=_scheduling(launch),
            serviceAccount=placement.service_account,
            network=placement.network,
            enableWebAccess=spec.keep_on_failure > 0,
            baseOutputDirectory=directory and {"outputUriPrefix": directory},
        ),
    }
    return _finished(apply_overrides(_without_blanks(**job), launch), launch)


def nvidia_gpus(pool: Message) -> int:
    machine = pool.machine_spec
    names = {each.value: each.name for each in AcceleratorType}
    accelerator = names.get(machine.accelerator_type, "")
    return machines.nvidia_gpus(machine.machine_type, accelerator, machine.accelerator_count)


def _finished(job: Json, launch: Launch[Placement]) -> Json:
    """Add and check what depends on the fields that `overrides` may have changed."""
    merged = as_message(job).job_spec
    if launch.spec.secrets and not merged.service_account:
        raise BadArgument(
            "service_account",
            None,
            "cannot be left out with secrets=, since Vertex AI's default account cannot reach "
            "Secret Manager, whatever roles it has.",
            "Name an account that has roles/secretmanager.secretAccessor on each secret.",
        )
    variables = {} if merged.HasField("base_output_directory") else _output_variables(launch)
    for pool, sent in zip(job["jobSpec"]["workerPoolSpecs"], merged.worker_pool_specs, strict=True):
        if not (task := pool.get("containerSpec") or pool.get("pythonPackageSpec")):
            continue
        if launch.spec.launcher:
            _complete_plan(task, nvidia_gpus(sent), variables)
        elif launch.flags:
            task["args"] = [*task.get("args", ()), *map(_inert, launch.flags)]
    return job


def _complete_plan(task: Json, gpus: int, defaults: dict[str, str]) -> None:
    for variable in task.get("env", ()):
        if variable["name"] == PLAN_VARIABLE:
            plan = Plan.from_json(variable["value"])
            theirs = {each["name"] for each in task["env"]}
            env = {name: value for name, value in defaults.items() if name not in theirs} | plan.env
            variable["value"] = _plan_text(replace(plan, nvidia_gpus=gpus, env=env))


def _pools(launch: Launch[Placement], project: Project, files: Files) -> list[Json]:
    placement = launch.spec.placement
    plan = node.plan(launch, project, files) if launch.spec.launcher else None
    pools: list[Json] = []
    for number, (machine, count) in enumerate(placement.cluster.pools):
        if plan and number == PARAMETER_SERVER_POOL:
            plan = node.for_parameter_server(plan)
        task = _task(launch, plan and replace(plan, gpus=machine.gpus), files)
        pool = _without_blanks(
            replicaCount=count,
            machineSpec=_machine(machine),
            diskSpec=_without_blanks(bootDiskType=machine.disk_type, bootDiskSizeGb=placement.disk),
        )
        pools.append(pool | task if count else {})
    return pools


def _machine(machine: Machine) -> Json:
    return _without_blanks(
        machineType=machine.name, acceleratorType=machine.gpu_type, acceleratorCount=machine.gpus
    )


def _task(launch: Launch[Placement], plan: Plan | None, files: Files) -> Json:
    """What a pool runs: the launcher with this plan or, with none, the user's own command."""
    spec = launch.spec
    placement = spec.placement
    env = [{"name": notes.VARIABLE, "value": _inert_json(notes.write(launch))}]
    packages = [files.package(package) for package in placement.packages]
    if plan:
        command, module, args = ["python3"], node.STARTER, [files.launcher().address]
        env.append({"name": PLAN_VARIABLE, "value": _plan_text(plan)})
        packages += [files.starter()] if packages else []
    else:
        command, module = list(spec.command), placement.python_module or ""
        args = list(spec.entrypoint_args) if packages or not command else []
        env += _bare_variables(launch)
    args = [_inert(arg) for arg in args]
    if packages:
        return {
            "pythonPackageSpec": _without_blanks(
                executorImageUri=spec.image,
                packageUris=[f"gs://{url.bucket}/{url.path}" for url in packages],
                pythonModule=module,
                args=args,
                env=env,
            )
        }
    command = [_inert(part) for part in command]
    return {
        "containerSpec": _without_blanks(imageUri=spec.image, command=command, args=args, env=env)
    }


def _plan_text(plan: Plan) -> str:
    text = _inert_json(plan.to_json())
    if len(text) > LONGEST_PLAN:
        raise lengths.too_long(plan, len(text), LONGEST_PLAN, "the variable that carries them")
    return text


def _bare_variables(launch: Launch[Placement]) -> list[Json]:
    env = launch.env
    for name in node.secret_versions(launch.spec.secrets, project=""):
        fault = "needs the launcher to read it on the node."
        fix = "Give a command, and no launcher=False."
        raise BadArgument(f"secrets[{name!r}]", str(launch.spec.secrets[name]), fault, fix)
    if len(env) >= _MOST_VARIABLES:
        given = len(launch.spec.env)
        most = _MOST_VARIABLES - 1 - (len(env) - given)
        raise BadArgument("env", "…", f"has {given} variables. With no launcher, give {most}.")
    for name, value in env.items():
        if not value:
            fix = "Leave it out, or use the launcher."
            raise BadArgument(f"env[{name!r}]", value, "is empty, which Vertex AI refuses.", fix)
    return [
        {"name": name, "value": (_inert_json if name == hyperparameters.VARIABLE else _inert)(text)}
        for name, text in env.items()
    ]


def _inert(text: str) -> str:
    """Vertex AI expands `$(NAME)`, and reads `$$` as `$`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _inert_json(text: str) -> str:
    """Vertex AI also refuses a variable that holds an apostrophe."""
    return text.replace("$", r"\u0024").replace("'", r"\u0027")


def _scheduling(launch: Launch[Placement]) -> Json:
    spec = launch.spec
    placement = spec.placement
    timeout = max(1, math.floor(launch.hard_limit))
    if placement.flex_start and timeout > _LONGEST_FLEX_START:
        fault = "is too long for flex_start=True, which gives seven days, stopping included."
        raise BadArgument("max_runtime", spec.max_runtime, fault, "Write '167h' or less.")
    # Vertex AI reruns a command that crashes three times, unless the launcher stands between.
    is_restarted = spec.launcher or placement.spot
    return _without_blanks(
        timeout=f"{timeout}s",
        strategy="SPOT" if placement.spot else "FLEX_START" if placement.flex_start else None,
        maxWaitDuration=placement.flex_start and f"{math.ceil(spec.max_queue_time)}s",
        restartJobOnWorkerRestart=is_restarted and placement.cluster.nodes > 1,
        disableRetries=not is_restarted,
    )


def _output_variables(launch: Launch[Placement]) -> dict[str, str]:
    """Scripts that were written for Vertex AI look for these, which `baseOutputDirectory` sets."""
    if not (base := _output_directory(launch)):
        return {}
    return {name: f"{base}/{folder}/" for name, folder in _OUTPUT_FOLDERS.items()}


def _output_directory(launch: Launch[Placement]) -> str | None:
    records = launch.spec.records
    if records is None or records.kind != "gs":
        return None
    folder = records / paths.of_the_service(launch.identity.generation.token, "vertex")
    return f"gs://{folder.bucket}/{folder.path}"


def _labels(launch: Launch[Placement]) -> dict[str, str]:
    for name, value in launch.spec.labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{name}={value}"):
            raise BadArgument(
                f"labels[{name!r}]",
                value,
                "is not a label that Google Cloud takes.",
                "Use up to 63 lower-case letters, digits, '_' and '-' for the name and for the "
                "value, and start the name with a letter.",
            )
    if (excess := len(launch.labels) - _MOST_LABELS) > 0:
        most = len(launch.spec.labels) - excess
        raise BadArgument("labels", "…", "has too many labels.", f"Give at most {most}.")
    return launch.labels


def _without_blanks(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
