"""What a run still lacks of what is known of its task. The run itself is the only state."""

import json
import math
import re
from collections.abc import Iterator

from airflow_mltrain.launcher.protocol.curves import is_number
from airflow_mltrain.model.formats import Json
from airflow_mltrain.storage.mlflow import as_dict, as_pairs, milliseconds

_BATCH_SIZES = {"metrics": 1000, "params": 100, "tags": 100}
_LONGEST_VALUE = 5000
_TAGGED = ("hyperparameters", "output_uri", "training_id", "failure")


def batches(**entries: list[Json]) -> Iterator[Json]:
    for kind, items in entries.items():
        size = _BATCH_SIZES[kind]
        yield from ({kind: items[at : at + size]} for at in range(0, len(items), size))


def new_metrics(run: Json, known: Json, is_final: bool) -> list[Json]:
    """Points beyond the run's latest, so what a script has logged itself is not doubled."""
    latest = {
        each["key"]: (int(each.get("step", 0)), each.get("value"))
        for each in run.get("data", {}).get("metrics", ())
    }
    new: dict[tuple[str, int], float] = {}
    for name, curve in known.get("curves", {}).get("points", {}).items():
        after = latest.get(key := _key(name), (-1,))[0]
        new |= {(key, round(x)): y for x, y in curve if round(x) > after}
    latest |= {key: (step, value) for (key, step), value in new.items()}
    for name, value in _final_figures(known).items() if is_final else ():
        step, shown = latest.get(key := _key(name), (0, None))
        # A curve's points are rounded. Of two values at one step, MLflow shows the later.
        if is_number(value) and ((key, step) in new or not _is_about(shown, value)):
            new[key, step] = value
    now = milliseconds()
    return [
        {"key": key, "step": step, "value": value, "timestamp": now}
        for (key, step), value in new.items()
    ]


def new_params(run: Json, known: Json) -> list[Json]:
    """A param cannot be changed, and the script may have logged its own spelling."""
    taken = as_dict(run.get("data", {}), "params")
    chosen = {_key(name): each for name, each in known.get("hyperparameters", {}).items()}
    return _pairs({name: each for name, each in chosen.items() if name not in taken})


def new_tags(run: Json, known: Json) -> list[Json]:
    inputs = known.get("inputs", {})
    tags = {
        **{_key(name): each for name, each in known.get("labels", {}).items()},
        **{f"mltrain.inputs.{name}": each for name, each in inputs.items()},
        **{f"mltrain.{name}": known[name] for name in _TAGGED if name in known},
    }
    taken = as_dict(run.get("data", {}), "tags")
    wanted = _pairs({name: each for name, each in tags.items() if each or name in taken})
    return [each for each in wanted if taken.get(each["key"]) != each["value"]]


def _final_figures(known: Json) -> Json:
    usage = {f"mltrain/{name}": known.get(name) for name in ("cost", "node_seconds", "attempts")}
    return {**known.get("metrics", {}), **usage}


def _is_about(shown: object, value: float) -> bool:
    return isinstance(shown, int | float) and math.isclose(shown, value, rel_tol=1e-6)


def _pairs(values: Json) -> list[Json]:
    texts = {name: it if isinstance(it, str) else json.dumps(it) for name, it in values.items()}
    return as_pairs({name: text[:_LONGEST_VALUE] for name, text in texts.items()})


def _key(name: str) -> str:
    """One name that MLflow refuses, such as `recall@5`, would lose its whole batch."""
    parts = re.sub(r"[^\w. :/-]", "_", name)[:240].split("/")
    return "/".join(re.sub(r"^\.*$|^\.\.", "_", each) for each in parts)
