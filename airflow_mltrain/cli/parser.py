"""The commands and their options. Each command names its `module:function` in this package."""

import json
import os
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    RawDescriptionHelpFormatter,
)
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from airflow_mltrain import backends
from airflow_mltrain.model import units
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.pool_changes import NOT_KEPT

from .exits import MEANINGS

Commands = Any
"""What `add_subparsers` gives, whose type is private."""
OPTIONS_OF_A_RUN = ("yes", "gpus", "machine", "image", "secret", "price_per_hour", "set")
"""Those of `doctor` that mean nothing without `--run`."""
OPTIONS_OF_A_TASK = ("dag_id", "conf", "map_index", "var", "xcom")
"""Those that mean nothing without a DAG file."""

_CONN_ID_HELP = "an Airflow connection, or 'local' (default: $MLTRAIN_CONN_ID)"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="mltrain",
        description="See and manage what airflow-mltrain runs.",
        epilog="exit codes:\n" + "\n".join(f"  {code}  {text}" for code, text in MEANINGS.items()),
        formatter_class=RawDescriptionHelpFormatter,
    )
    commands = _commands_of(parser)
    demo = commands.add_parser("demo", help="train a model through Airflow on this machine")
    demo.set_defaults(command="demo")
    demo.add_argument(
        "--output",
        type=Path,
        default=Path("demo-model"),
        metavar="DIR",
        help="the folder for model.joblib (default: %(default)s)",
    )
    _add_render(commands)
    _add_doctor(commands)
    _add_pools(_commands_of(commands.add_parser("pools", help="manage pools")))
    _add_jobs(
        _commands_of(commands.add_parser("jobs", help="list, follow, enter and cancel trainings"))
    )
    _add_reap(commands)
    _add_clean(commands)
    return parser


def backend_options() -> dict[str, list[str]]:
    """The options that say where to look, each with the help of every backend that has it."""
    options = defaultdict(list)
    for description in backends.installed().values():
        for name, text in description.options.items():
            options[name].append(f"{description.title} ({text})")
    return options


def _add_render(commands: Commands) -> None:
    render = _command(commands, "render", "render:run", "print what a task would send, as JSON")
    _add_task(render.add_argument)


def _add_task(add: Callable[..., object], **positional: Any) -> None:
    add("dag_file", type=Path, metavar="DAG_FILE", **positional)
    add("task_id", metavar="TASK_ID", **positional)
    add("--dag-id", metavar="ID", help="needed if several DAGs in the file have this task")
    add("--conf", type=_json_object, default={}, metavar="JSON", help="values for the DAG's Params")
    add("--map-index", type=_count, default=0, metavar="N", help="of a mapped task (default: 0)")
    repeated: dict[str, Any] = {"type": _pair, "action": "append", "default": []}
    add("--var", metavar="KEY=VALUE", help="a Variable, in place of its placeholder", **repeated)
    add("--xcom", metavar="TASK_ID=JSON", help="an output, in place of its placeholder", **repeated)


def _add_doctor(commands: Commands) -> None:
    summary = "check credentials, permissions, quota and storage"
    doctor = _command(commands, "doctor", "doctor:run", summary)
    doctor.add_argument("--conn-id", metavar="ID", help=_CONN_ID_HELP)
    _scoped(doctor)
    of_a_task = doctor.add_argument_group("every target of a training, in place of --conn-id")
    _add_task(of_a_task.add_argument, nargs="?")
    doctor.add_argument("--storage", metavar="URL", help="default: [mltrain] storage")
    doctor.add_argument("--storage-conn-id", metavar="ID", help="the connection for --storage")
    add = doctor.add_argument_group("a real job").add_argument
    add("--run", action="store_true", help="also run a short job, after showing what it can cost")
    add("-y", "--yes", action="store_true", help="do not ask first")
    add("--gpus", type=_count, metavar="N", help="also check this many GPUs")
    add("--machine", metavar="SIZE", help="default: the operator's")
    add("--image", help="one with Python (default: python:3.12-slim)")
    add("--secret", metavar="REFERENCE", help="like gsm:NAME (default: a made-up Variable)")
    add("--price-per-hour", metavar="PRICE", help="of the node (default: Azure's retail price)")
    add(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="another argument of the training operator, as text or JSON. "
        "pool.NAME is one of ProvisionPool (repeatable)",
    )


def _add_pools(commands: Commands) -> None:
    def about_a_pool(name: str, summary: str) -> ArgumentParser:
        command = _connected(commands, name, f"pools:{name}", summary)
        command.add_argument("name", metavar="NAME")
        return command

    _add_pool_settings(
        _waiting(about_a_pool("create", "make a named pool, which has no nodes yet"))
    )
    _connected(commands, "list", "pools:list_all", "list the account's pools")
    about_a_pool("show", "show a pool's state and settings")
    about_a_pool("nodes", "list a pool's nodes, each with its ssh command")
    resize = _waiting(about_a_pool("resize", "hold nodes for a time, or free them"))
    resize.add_argument("--nodes", type=_count, required=True, metavar="N", help="0 frees them")
    resize.add_argument(
        "--for", dest="seconds", type=_duration, metavar="TIME", help="for how long, like 8h"
    )
    delete = _waiting(about_a_pool("delete", "delete a pool"))
    delete.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    delete.add_argument(
        "--force", action="store_true", help="even if it has live work, or someone else made it"
    )


def _add_pool_settings(create: ArgumentParser) -> None:
    add = create.add_argument_group("the pool, as in ProvisionPool").add_argument
    add("--machine", metavar="SIZE", help="like Standard_NC24ads_A100_v4")
    add("--min-nodes", metavar="N", help="to keep while a lease is live (default: 0)")
    add("--max-nodes", metavar="N", help="default: 1")
    add("--nodes-per-job", metavar="N", help="for distributed jobs")
    add("--slots-per-node", metavar="N", help="tasks that one node runs at once")
    add("--spot", action=BooleanOptionalAction, help="use nodes that may be taken back")
    add("--containers", action=BooleanOptionalAction, help="for tasks with image=, and no others")
    add("--registry-conn-id", action="append", metavar="ID", help="a private registry (repeatable)")
    add("--os-image", type=_text_or_json, metavar="IMAGE", help="a marketplace or gallery image")
    add("--disk", metavar="SIZE", help="like 256Gi")
    add("--setup", action="append", metavar="COMMAND", help="run once as root (repeatable)")
    add(
        "--mount",
        dest="mounts",
        type=_mount,
        action="append",
        metavar="PATH=SOURCE",
        help="like /mnt/data=abfs://data, or one item of mounts= as JSON (repeatable)",
    )
    add("--storage-conn-id", metavar="ID", help="the connection for mounts")
    add(
        "--use-auto-storage",
        action="store_true",
        help="give the Batch account a storage account if it has none, and mount its file share",
    )
    add("--subnet", metavar="ID")
    add("--overrides", type=_text_or_json, metavar="FILE", help="a JSON or YAML file, or JSON")
    add("--update", action="store_true", help="change a pool that differs, once it is free")
    add(
        "--without",
        choices=NOT_KEPT,
        action="append",
        default=[],
        help="with --update, drop this setting (repeatable)",
    )
    add = create.add_argument_group("ssh").add_argument
    add("--ssh-user", metavar="NAME", help="default: mltrain")
    add("--ssh-public-key", metavar="FILE", help="a .pub file, or the key itself")
    add("--ssh-password", metavar="REFERENCE", help="like variable:KEY")
    add("--ssh-allow-from", metavar="CIDR", help="default: any address")
    add(
        "--generate-ssh-keys",
        action="store_true",
        help="make the key pair if it is missing (default: ~/.ssh/id_ed25519). "
        "No key is ever overwritten",
    )


def _add_jobs(commands: Commands) -> None:
    def about_a_job(name: str, summary: str, module: str = "jobs") -> ArgumentParser:
        command = _scoped(_connected(commands, name, f"{module}:{name}", summary))
        command.add_argument("job", metavar="JOB", help="its name or its id")
        return command

    listing = _scoped(_connected(commands, "list", "jobs:list_all", "list jobs, the newest first"))
    listing.add_argument(
        "--ended",
        type=_count,
        default=20,
        metavar="N",
        help="how many ended jobs to show besides the live ones (default: %(default)s)",
    )
    about_a_job("show", "show a job's timeline, cost, metrics and hardware", "show")
    about_a_job("logs", "print a job's log").add_argument(
        "-f", "--follow", action="store_true", help="until the job ends. Exits 1 if it failed"
    )
    shell = about_a_job("shell", "get a shell in a running or held job", "shell")
    shell.add_argument(
        "--rank", type=_count, default=0, metavar="N", help="which node (default: 0)"
    )
    shell.add_argument(
        "-c", dest="text", metavar="TEXT", help="on this machine, run this in place of the shell"
    )
    _waiting(about_a_job("cancel", "stop a job, and wait until it has stopped"))


def _add_reap(commands: Commands) -> None:
    summary = "find our expired pools, jobs and file systems"
    reap = _waiting(_scoped(_connected(commands, "reap", "reap:run", summary)))
    reap.add_argument("--delete", action="store_true", help="remove them too")


def _add_clean(commands: Commands) -> None:
    summary = "find what old tasks hold in storage, and leases that have ended"
    add = _scoped(_command(commands, "clean", "clean:run", summary)).add_argument
    add(
        "--storage",
        action="append",
        metavar="URL",
        help="repeatable, for the targets of a Train (default: [mltrain] storage)",
    )
    add("--storage-conn-id", metavar="ID", help="the connection for --storage")
    add(
        "--conn-id",
        default=os.getenv("MLTRAIN_CONN_ID"),
        metavar="ID",
        help="the service whose ended leases to look at (default: $MLTRAIN_CONN_ID)",
    )
    add("--older-than", default="30d", metavar="TIME", help="with a unit (default: %(default)s)")
    add("--delete", action="store_true", help="remove snapshots, failed outputs, logs and leases")
    add("--outputs", action="store_true", help="also outputs, unless a later run would use them")
    add("--adopt", action="store_true", help="take what earlier releases left for this Airflow's")


def _commands_of(parser: ArgumentParser) -> Commands:
    return parser.add_subparsers(title="commands", metavar="COMMAND", required=True)


def _command(commands: Commands, name: str, function: str, summary: str) -> ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}."
    # With abbreviations, `--for` would pass for `--force`.
    command: ArgumentParser = commands.add_parser(
        name, help=summary, description=description, allow_abbrev=False
    )
    command.set_defaults(command=function)
    command.add_argument("--json", action="store_true", help="answer in JSON")
    command.add_argument("--verbose", action="store_true", help="show Airflow's log and tracebacks")
    return command


def _connected(commands: Commands, name: str, function: str, summary: str) -> ArgumentParser:
    command, default = _command(commands, name, function, summary), os.getenv("MLTRAIN_CONN_ID")
    command.add_argument(
        "--conn-id", default=default, required=not default, metavar="ID", help=_CONN_ID_HELP
    )
    return command


def _scoped(command: ArgumentParser) -> ArgumentParser:
    add = command.add_argument_group("where to look").add_argument
    for name, helps in backend_options().items():
        add(f"--{name.replace('_', '-')}", help="; ".join(helps).replace("%", "%%"))
    return command


def _waiting(command: ArgumentParser) -> ArgumentParser:
    command.add_argument(
        "--timeout",
        type=_duration,
        default="1h",
        metavar="TIME",
        help="how long to wait for the service to finish (default: %(default)s)",
    )
    return command


def _option_type(parse: Callable[[str, object], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return parse("", text)
        except BadArgument as error:
            raise ArgumentTypeError(f"{text!r} {error.fault} {error.fix}") from None

    return convert


_count = _option_type(units.parse_count_or_zero)
_duration = _option_type(units.parse_duration)


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ArgumentTypeError("""is not a JSON object. Write it like '{"name": "value"}'.""")
    return value


def _text_or_json(text: str) -> str | dict[str, Any]:
    return _json_object(text) if text.lstrip().startswith("{") else text


def _pair(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not (name and has_value):
        raise ArgumentTypeError("needs a name, then '=', then a value.")
    return name, value


def _setting(text: str) -> tuple[str, Any]:
    name, value = _pair(text)
    if value.lstrip().startswith(("{", "[")):
        try:
            return name.strip(), json.loads(value)
        except ValueError as error:
            raise ArgumentTypeError(f"the value of {name} is not JSON: {error}.") from None
    return name.strip(), value


def _mount(text: str) -> dict[str, Any]:
    if isinstance(given := _text_or_json(text), dict):
        return given
    return dict(zip(("path", "source"), _pair(text), strict=True))
