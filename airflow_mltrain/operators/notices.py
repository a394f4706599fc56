"""What a training's log says of arguments that are legal, but may not do what was meant."""

import logging
import re
from collections.abc import Iterator

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.launcher.protocol.command import misplaced
from airflow_mltrain.model import clock, commands, hyperparameters
from airflow_mltrain.model.spec import JobSpec, Lease
from airflow_mltrain.model.units import show_duration

from .mistakes import warn_of_shared_name
from .strictness import named_variables

log = logging.getLogger(__name__)

_STRICT_SHELL = "Write the command as ['bash', '-eo', 'pipefail', '-c', TEXT]."
_HIDDEN_FAILURES = {
    "pipe": f"A pipe ends with the exit code of its last program. {_STRICT_SHELL}",
    "sequence": "Lines, and commands with ';' between them, end with the exit code of the last. "
    "Join them with '&&', or begin with 'set -e'.",
    "wait": "The exit code of a program in the background is lost. Wait for it with 'wait $!'.",
}


def log_notices(*specs: JobSpec) -> None:
    """What several targets have in common is said once."""
    warn_of_shared_name(next((it.conn_id for it in specs if it.conn_id != LOCAL), LOCAL))
    for warning in dict.fromkeys(each for spec in specs for each in _warnings(spec)):
        log.warning("%s", warning)
    for spec in specs:
        lease = spec.placement
        if isinstance(lease, Lease) and 0 < lease.expires - clock.now() < spec.max_runtime:
            log.info(
                "The pool's lease ends at %s, which cuts max_runtime to %s.",
                clock.show(lease.expires),
                show_duration(lease.expires - clock.now()),
            )


def _warnings(spec: JobSpec) -> Iterator[str]:
    if spec.launcher and not (spec.storage or spec.output_uri):
        yield (
            "This task has no storage, so MLTRAIN_OUTPUT_DIR is not set and no model is kept. "
            "Set storage= or [mltrain] storage."
        )
    if cause := commands.what_hides_a_failure(spec.command):
        yield f"This task can succeed although its trainer crashed. {_HIDDEN_FAILURES[cause]}"
    if spec.hyperparameters and not commands.takes_flags(spec.command):
        yield (
            "hyperparameters= adds no flags to a command that is shell text, which gets them only "
            f"as JSON in {hyperparameters.VARIABLE}. For flags, write the command as a list, like "
            "['python', 'train.py']."
        )
    if spec.flag_format != hyperparameters.DEFAULT_FORMAT and not spec.hyperparameters:
        yield "flag_format= has no effect, since there are no hyperparameters=."
    for name, options in spec.input_options.items():
        if options.conn_id and not backends.installed()[spec.backend].nodes_use_connections:
            yield (
                f"The nodes do not use conn_id={options.conn_id!r} of inputs[{name!r}]. They read "
                "it with the access that they have of their own."
            )
        if options.selection and not options.copy:
            yield (
                f"inputs[{name!r}] has copy=False, so the script gets the whole URL and must pick "
                f"its files itself. Here {options.selection} only says what must be there."
            )
    for item in misplaced(spec.command or ()) if spec.launcher else ():
        yield (
            f"The command's item {item!r} stays as text. Our variables are filled in only as "
            "$MLTRAIN_NAME, --flag=$MLTRAIN_NAME or $MLTRAIN_NAME/path."
        )
    for name, value in spec.env.items():
        if re.search(r"\$\{?MLTRAIN_", value):
            yield (
                f"env[{name!r}] stays as text, since no variable is filled in there. Set it in the "
                f"command, like ['env', '{name}=$MLTRAIN_NAME', 'python', 'train.py']."
            )
    if not spec.launcher and (names := [f"${name}" for name in named_variables(spec)]):
        yield (
            f"The command names {', '.join(names)}, which stays as text: only the launcher fills "
            "in our variables. Give a command, and no launcher=False."
        )
