"""What tasks return, and which of a sweep's results is the best."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from .choices import Choice
from .directions import Direction, direction
from .errors import BadArgument
from .formats import Format, Json

log = logging.getLogger(__name__)


class Result(Format, frozen=True, kw_only=True):
    state: str = "succeeded"
    """Or `stopped`, for a trial that `early_stop` has ended. That has no output."""
    exit_code: int = 0
    output_uri: str | None
    output_is_checkpoint: bool = False
    output_files: int = 0
    output_stored_at: float | None = None
    training_id: str | None = None
    """The same for its retries, and for the cache's hits."""
    metrics: Json = {}
    best_metrics: dict[str, float] = {}
    """For each metric whose name tells whether less or more is better."""
    metric_ranges: dict[str, list[float]] = {}
    cached: bool = False
    attempts: int = 1
    map_index: int = -1
    map_key: str | None = None
    target: int | None = None
    inputs: Json = {}
    env: dict[str, str] = {}
    hyperparameters: Json = {}
    labels: dict[str, str] = {}
    node_seconds: float = 0
    cost: float | None = None
    url: str | None = None
    value: Any = None
    """What the function of a `@task.train` returned."""
    mlflow_run_id: str | None = None
    warnings: list[str] = []


class Deletion(Format, frozen=True):
    """What became of a file system."""

    deleted: bool
    detail: str
    exported: str | None = None


def choose_trial(
    results: Iterable[Mapping[str, Any] | None] | None,
    metric: str,
    mode: Direction | None,
    at: Literal["last", "best"],
) -> tuple[dict[str, Any], Choice]:
    """What `best_trial` decides."""
    if mode not in ("max", "min", None):
        raise BadArgument("mode", mode, "is neither 'max' nor 'min'.")
    if at not in ("last", "best"):
        raise BadArgument("at", at, "is neither 'last' nor 'best'.")
    given = [results] if isinstance(results, Mapping) else results or ()
    trials = [_checked(result) for result in given if result is not None]
    trials = [each for each in trials if each.get("state") != "stopped"]
    if not trials:
        raise BadArgument("results", [], "holds no trial that succeeded.", "See the trials' logs.")
    way = mode or direction(metric) or "max"
    choose = max if way == "max" else min
    score = partial(_last, metric) if at == "last" else partial(_best, metric, choose)
    scored = [trial for trial in trials if is_score(score(trial))]
    if not scored:
        names = sorted({name for trial in trials for name in trial["metrics"]})
        raise BadArgument(
            "metric",
            metric,
            f"has no finite value in any trial that succeeded. They report {names}.",
        )
    if mode is None:
        extreme = "highest" if choose is max else "lowest"
        log.info("Taking the trial with the %s %s. Pass mode= to choose.", extreme, metric)
    best = choose(scored, key=score)
    return dict(best), Choice(
        metric=metric,
        mode=way,
        at=at,
        score=score(best),
        last=last if is_score(last := _last(metric, best)) else None,
        map_index=best.get("map_index", -1),
        output_uri=best.get("output_uri"),
    )


def best_of(ranges: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Give `best_metrics`, from each metric's lowest and highest value."""
    ways = {name: way for name in ranges if (way := direction(name))}
    return {name: (max if way == "max" else min)(ranges[name]) for name, way in ways.items()}


def _last(metric: str, trial: Mapping[str, Any]) -> Any:
    return trial["metrics"].get(metric)


def _best(metric: str, choose: Callable[[Any], Any], trial: Mapping[str, Any]) -> Any:
    if reached := trial.get("metric_ranges", {}).get(metric):
        return choose(reached)
    if is_score(_last(metric, trial)):
        fault = f"needs every value of {metric!r}, and a result has only the last."
        raise BadArgument("at", "best", fault, "Pass at='last', or train that trial again.")
    return None


def _checked(result: object) -> Mapping[str, Any]:
    if not isinstance(result, Mapping) or "metrics" not in result:
        fix = "Pass the output of a task that waited for its job."
        raise BadArgument("results", result, "is not a training's result.", fix)
    Result.check_version("results", result)
    return result


def is_score(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
