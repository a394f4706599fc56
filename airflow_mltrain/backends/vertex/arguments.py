"""Turns the arguments of `VertexTrainingJob`, ML Engine's too, into those of any training."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.requirement_names import read_by_uv
from airflow_mltrain.model.spec import Adapted, fields_of
from airflow_mltrain.model.urls import Url, local_stand_in, parse_url

from .cluster import Cluster, MachineArguments, arrange
from .machines import Needs
from .placement import Package, Placement, load_package

ABOUT_MACHINES = {*Needs.__annotations__, *MachineArguments.__annotations__} - {"needs"}


def adapt(given: Mapping[str, Any], dag_folder: Path, map_index: int) -> Adapted[Placement]:
    _check_form(given)
    is_local = given.get("conn_id") == LOCAL
    nodes, args = cluster_of(given), _args(given, map_index)
    urls = [parse_url("package_uris", str(it), dag_folder) for it in given.get("package_uris", ())]
    if is_local:
        urls = [Url("file", str(local_stand_in(url, settings.local_root()))) for url in urls]
    packages = tuple(load_package("package_uris", url) for url in urls)
    command = given.get("command", ())
    if module := given.get("python_module"):
        command = ("python" if is_local else "python3", "-m", module)
    chosen: dict[str, Any] = {**given, "cluster": nodes, "packages": packages}
    adapted: Adapted[Placement] = {
        "placement": Placement(**fields_of(Placement, chosen)),
        "command": command and (*command, *args),
        "entrypoint_args": args,
        "nodes": nodes.nodes,
        "gpus": nodes.primary.gpus,
        "also_trained": (*args, *(package.digest for package in packages)),
        **_for_the_cache(given, nodes, packages),
    }
    if "job_dir" in given and command and given.get("launcher", True):
        adapted["storage"] = given["job_dir"]
    return adapted | _on_this_machine(given, nodes, packages) if is_local else adapted


def cluster_of(given: Mapping[str, Any]) -> Cluster:
    needs = Needs(**fields_of(Needs, given))
    return arrange(MachineArguments(**fields_of(MachineArguments, {**given, "needs": needs})))


def _for_the_cache(
    given: Mapping[str, Any], nodes: Cluster, packages: Sequence[Package]
) -> Adapted[Placement]:
    has_own_workers = nodes.workers and nodes.worker.gpus != nodes.primary.gpus
    has_share = re.search("nfs_?mounts", str(given.get("overrides")), re.IGNORECASE)
    return {
        "further_settings": {
            "package_uris": [package.digest for package in packages],
            "parameter_server_count": nodes.parameter_servers or None,
            "worker_machine": nodes.worker.gpus if has_own_workers else None,
        },
        "further_code": tuple(each.url for each in packages if each.content is None),
        "mounted": ("the NFS share in overrides=",) if has_share else (),
    }


def _args(given: Mapping[str, Any], map_index: int) -> tuple[str, ...]:
    args: tuple[str, ...] = given.get("args", ())
    if "job_dir" not in given or "python_module" not in given:
        return args
    job_dir = given["job_dir"] / (given.get("map_key", str(map_index)) if map_index >= 0 else "")
    if given.get("conn_id") == LOCAL:
        job_dir = local_stand_in(job_dir, settings.local_root())
    return (*args, "--job-dir", str(job_dir))


def _on_this_machine(
    given: Mapping[str, Any], nodes: Cluster, packages: Sequence[Package]
) -> Adapted[Placement]:
    """Nothing here installs packages but `requirements`, and nothing would end a server."""
    lines = given.get("requirements", ())
    if packages and isinstance(lines, Path):
        if read_by_uv(lines):
            fault = "cannot be installed together with python_packages."
            raise BadArgument("requirements", str(lines), fault, "List them in that project.")
        lines = (f"-r {lines.as_uri()}",)
    files = tuple(Path(package.url.path).as_uri() for package in packages)
    adapted: Adapted[Placement] = {"nodes": nodes.ranks, "gpus": given.get("gpus", 0)}
    return adapted | {"requirements": (*files, *lines)} if files else adapted


def _check_form(given: Mapping[str, Any]) -> None:
    module, packages = given.get("python_module"), given.get("package_uris")
    if "command" in given and (module or packages):
        raise BadArgument(
            "command",
            list(given["command"]),
            "is for an image of your own, and package_uris= with python_module= for a prebuilt "
            "one.",
            "Keep one of the two forms.",
        )
    if packages and not module:
        fix = "Write it like 'trainer.task'."
        raise BadArgument("python_module", None, "is needed with package_uris=.", fix)
    if module and not packages and "code" not in given:
        fix = "Add package_uris= or code=."
        raise BadArgument("python_module", module, "has no code to run.", fix)
    if (
        given.get("args")
        and given.get("command", ())[:2] == ("sh", "-c")
        and len(given["command"]) == 3
    ):
        fault = "would not reach a command that is a string."
        fix = "Write them into it, or make it a list."
        raise BadArgument("args", list(given["args"]), fault, fix)
    if "job_dir" in given and given.get("storage", given["job_dir"]) != given["job_dir"]:
        fix = "Keep one of the two."
        raise BadArgument("job_dir", given["job_dir"], "is another name for storage=.", fix)
