"""Which of a training's settings can change its model, and so count for `cache`."""

from .bundle import Bundle
from .inputs import argument_of
from .naming import fingerprint
from .spec import JobSpec

THE_REST = "another setting"
"""Covers the digest, so that the key can never leave out a part of it."""


def settings_of(spec: JobSpec) -> dict[str, object]:
    """As JSON, by the name that the user knows. What is in the inputs is not among them."""
    requirements = [*spec.requirements, *filter(None, [_digest_of(spec.requirement_files)])]
    found: dict[str, object] = {
        "command": spec.command or spec.entrypoint_args,
        "flag_format": spec.flag_format if spec.hyperparameters else None,
        "image": spec.image,
        "code": _digest_of(spec.code),
        "the function": spec.function and spec.function.digest,
        "requirements": requirements,
        "setup": spec.setup,
        "output_dir": spec.output_dir,
        "checkpoint_dir": spec.checkpoint_dir,
        "nodes": spec.nodes,
        "gpus": spec.gpus,
        "overrides": spec.overrides,
        **spec.further_settings,
        THE_REST: spec.digest,
    }
    found = {name: value for name, value in found.items() if value or value == 0}
    found |= {f"env[{name!r}]": value for name, value in spec.env.items()}
    found |= {hyperparameter(name): value for name, value in spec.hyperparameters.items()}
    for name, url in spec.inputs.items():
        patterns = spec.input_options[name].selection if name in spec.input_options else None
        found[argument_of(name)] = f"{url} with {patterns}" if patterns else str(url)
    return found | dict.fromkeys(map(argument_of, spec.previous_outputs), "PreviousOutput()")


def settings_digest(spec: JobSpec) -> str:
    return fingerprint(settings_of(spec))


def hyperparameter(name: str) -> str:
    return f"hyperparameters[{name!r}]"


def _digest_of(files: object) -> str | None:
    return files.digest if isinstance(files, Bundle) else str(files) if files else None
