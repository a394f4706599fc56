"""What `Train` holds a command to, where the other operators only warn."""

from airflow_mltrain.launcher.environment.variables import input_variable
from airflow_mltrain.launcher.protocol.command import RESUME_VARIABLE, STRICT_SHELL, expand
from airflow_mltrain.model import commands, function, hyperparameters
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.spec import JobSpec

_ALWAYS_SET = (
    *("DAG_ID", "TASK_ID", "RUN_ID", "MAP_INDEX", "HYPERPARAMETERS", "ATTEMPT", "METRICS_FILE"),
    *("NUM_NODES", "NODE_RANK", "HOSTS"),
)
_NEED_A_PLACE = {"MLTRAIN_OUTPUT_DIR": "output_uri", "MLTRAIN_CHECKPOINT_DIR": "checkpoint_uri"}


def in_a_strict_shell(command: tuple[str, ...]) -> tuple[str, ...]:
    """For the command that a string has become."""
    return (*STRICT_SHELL, command[-1])


def check_variables(spec: JobSpec) -> None:
    """Refuse a `$MLTRAIN_NAME` that would reach the program as text."""
    known = _variables(spec)
    for name in (each for each in named_variables(spec) if each not in known):
        if not spec.launcher:
            fix = "Only the launcher fills it in. Give a command, and no launcher=False."
        elif name in _NEED_A_PLACE:
            fix = f"Set storage=, [mltrain] storage or {_NEED_A_PLACE[name]}=."
        else:
            fix = f"Add it to inputs=, or write one of {', '.join(sorted(known))}."
        raise BadArgument("command", f"${name}", "names a variable that will not be set.", fix)


def named_variables(spec: JobSpec) -> list[str]:
    """Those of ours that the items of the command stand for."""
    # Where an image's entrypoint runs, we know only its arguments.
    command = spec.command or ("entrypoint", *spec.entrypoint_args)
    flags = (
        () if spec.function else hyperparameters.to_flags(spec.hyperparameters, spec.flag_format)
    )
    found = expand([*command, *(flags if commands.takes_flags(command) else ())], {})
    return list(dict.fromkeys(found.unset + [RESUME_VARIABLE] * bool(found.left_out)))


def _variables(spec: JobSpec) -> set[str]:
    """Also those that may be absent, and are then left out with their flag."""
    if not spec.launcher:
        return set()
    return {
        *(f"MLTRAIN_{name}" for name in _ALWAYS_SET),
        *(name for name, url in _NEED_A_PLACE.items() if spec.storage or getattr(spec, url)),
        *map(input_variable, (*spec.inputs, *spec.previous_outputs)),
        *[function.VARIABLE] * bool(spec.function),
        RESUME_VARIABLE,
    }
