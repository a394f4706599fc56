"""`best_trial`, which also tells the Training page what it chose."""

import logging
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from airflow_mltrain.config import xcoms
from airflow_mltrain.model.choices import CHOICES_KEY, Choice, Choices
from airflow_mltrain.model.results import choose_trial

log = logging.getLogger(__name__)

_MOST_CHOICES = 20


def best_trial(
    results: Iterable[Mapping[str, Any] | None] | None,
    metric: str,
    mode: Literal["max", "min"] | None = None,
    at: Literal["last", "best"] = "last",
) -> dict[str, Any]:
    """Give the result with the best value of `metric`. Of equals, the first wins.

    Trials that failed or were stopped, or whose value is missing or not finite, are passed over.
    Call it in a task with `trigger_rule="all_done"`, so that it runs when some trials failed, or
    `"none_failed"`, so that it runs when some were stopped. The Training page marks its choice.

    :param results: The output of a mapped training task.
    :param metric: A name in the results' `metrics`.
    :param mode: `"max"` or `"min"`. By default the name decides: `"min"` for one like `loss`,
        `error` or `rmse`, and otherwise `"max"`.
    :param at: Whether a trial counts by its `"last"` value, or by the `"best"` that it reached.
    """
    trial, choice = choose_trial(results, metric, mode, at)
    if task := _running_task():
        try:
            _tell_the_page(task, choice)
        except Exception:
            log.warning("The Training page could not be told of the choice.", exc_info=True)
    return trial


def _running_task() -> Any:
    if (sdk := sys.modules.get("airflow.sdk")) is None:
        return None
    try:
        return sdk.get_current_context().get("ti")
    except RuntimeError:
        return None


def _tell_the_page(task: Any, choice: Choice) -> None:
    stored = xcoms.pull(task, CHOICES_KEY)
    earlier = Choices.read(stored).choices if stored else []
    if choice not in earlier and len(earlier) < _MOST_CHOICES:
        xcoms.push(task, CHOICES_KEY, Choices([*earlier, choice]).to_json())
