"""Decides from a sweep's ledger what to add to it. It reads nothing else, and writes nothing."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.model.early_stop import EarlyStop
from airflow_mltrain.model.naming import Generation

Event = Literal["went_on", "stopped", "finished", "failed", "cleared"]
_DECISIONS = ("went_on", "stopped")
_HOPEFUL = ("went_on", "finished")


class Entry(Struct, frozen=True, omit_defaults=True):
    trial: int
    """Its map index."""
    generation: str
    event: Event
    metric: str = ""
    report: int = 0
    """The count of reports: at the rung, or in all for a trial that has finished."""
    value: float | None = None
    """None for NaN."""
    place: int = 0
    among: int = 0

    def __str__(self) -> str:
        value = "NaN" if self.value is None else f"{self.value:.6g}"
        return (
            f"At report {self.report} its {self.metric} was {value}, in place {self.place} of the "
            f"{self.among} that had got that far."
        )


class Trial(NamedTuple):
    map_index: int
    generation: Generation

    def own(self, entries: Iterable[Entry]) -> list[Entry]:
        """Those since its task was last cleared. They bind every retry."""
        return [
            each
            for each in entries
            if each.trial == self.map_index
            and each.event != "cleared"
            and not Generation.from_label(each.generation).precedes(self.generation)
        ]

    def stop_in(self, entries: Iterable[Entry]) -> Entry | None:
        return next((each for each in self.own(entries) if each.event == "stopped"), None)


def at_rungs(
    rule: EarlyStop,
    entries: Sequence[Entry],
    trial: Trial,
    rungs: Iterable[tuple[int, float | None]],
    has_finished: bool = False,
) -> list[Entry]:
    """Decide on each rung that has no decision yet, as far as the first stop."""
    if trial.stop_in(entries):
        return []
    decided = {(it.metric, it.report) for it in trial.own(entries) if it.event in _DECISIONS}
    counted, new = _counted(entries), []
    is_spared = has_finished or _was_overruled(entries, counted, trial)
    for report, value in rungs:
        if (rule.metric, report) in decided:
            continue
        others = [it for it in counted if it.trial != trial.map_index and it.metric == rule.metric]
        rivals = _values_at(others, report)
        place = 1 + sum(_is_better(rule, each, value) for each in rivals.values())
        is_behind = value is None or place > max(1, (len(rivals) + 1) * rule.keep + 1e-9)
        stops = is_behind and not is_spared and _may_stop(others, rivals, report)
        event: Event = "stopped" if stops else "went_on"
        said = rule.metric, report, value, place, len(rivals) + 1
        new.append(Entry(trial.map_index, trial.generation.label, event, *said))
        if stops:
            break
    return new


def at_the_end(
    rule: EarlyStop, entries: Sequence[Entry], trial: Trial, reports: int | None
) -> list[Entry]:
    """`reports` is None for a job that has failed or ended on NaN, and so gives no model."""
    event: Event = "failed" if reports is None else "finished"
    own = trial.own(entries)
    if not own or own[-1].event == event or (event == "failed" and trial.stop_in(own)):
        return []
    return [Entry(trial.map_index, trial.generation.label, event, rule.metric, reports or 0)]


def at_a_success(
    rule: EarlyStop, entries: Sequence[Entry], trial: Trial, reached: Activity
) -> list[Entry]:
    """Nothing is left to stop, and later trials are still to be compared with it."""
    new = at_rungs(rule, entries, trial, reached.rungs.get(rule.metric, []), has_finished=True)
    has_diverged = reached.metrics.get(rule.metric, 0) is None
    reports = None if has_diverged else reached.reports
    return new + at_the_end(rule, [*entries, *new], trial, reports)


def may_be_stale(entries: Sequence[Entry], trial: Trial) -> set[int]:
    """As a trial starts after a clear: the trials that count, and may have been cleared too."""
    now, counted = trial.generation, _counted(entries)
    is_after_a_clear = now.max_tries != now.retries or any(
        Generation.from_label(each.generation).run_started < now.run_started for each in counted
    )
    latest = {each.trial: each.event for each in entries}
    is_noted = latest.get(trial.map_index) == "cleared" or trial.own(entries)
    return {each.trial for each in counted} if is_after_a_clear and not is_noted else set()


def at_the_start(entries: Sequence[Entry], trial: Trial, waiting: Collection[int]) -> list[Entry]:
    """What was cleared no longer counts. `waiting` are the trials that are yet to run again."""
    cleared = may_be_stale(entries, trial) & {trial.map_index, *waiting}
    return [Entry(each, trial.generation.label, "cleared") for each in sorted(cleared)]


def _counted(entries: Sequence[Entry]) -> list[Entry]:
    cleared_at = {each.trial: at for at, each in enumerate(entries) if each.event == "cleared"}
    return [each for at, each in enumerate(entries) if at > cleared_at.get(each.trial, -1)]


def _values_at(entries: Sequence[Entry], report: int) -> dict[int, float | None]:
    """A trial that has since failed or turned NaN ranks last."""
    decisions = [each for each in entries if each.event in _DECISIONS]
    latest = {each.trial: each.event for each in entries}
    furthest = {each.trial: each.value for each in decisions}
    lost = {trial for trial in furthest if latest[trial] == "failed" or furthest[trial] is None}
    return {
        it.trial: None if it.trial in lost else it.value for it in decisions if it.report == report
    }


def _is_better(rule: EarlyStop, one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is not None
    return one > other if rule.mode == "max" else one < other


def _may_stop(others: Sequence[Entry], rivals: dict[int, float | None], report: int) -> bool:
    """Only while a rival can still give a model, and not at what was another's last report."""
    latest = {each.trial: each.event for each in others}
    hopes = [each for trial, each in rivals.items() if latest[trial] in _HOPEFUL]
    is_the_last = any(each.event == "finished" and each.report == report for each in others)
    return not is_the_last and any(each is not None for each in hopes)


def _was_overruled(entries: Sequence[Entry], counted: Sequence[Entry], trial: Trial) -> bool:
    """A person has cleared it after a stop, and not those that beat it, so it is wanted."""
    stops = [
        at for at, it in enumerate(entries) if it.trial == trial.map_index and it.event == "stopped"
    ]
    if not stops:
        return False
    report, standing = entries[stops[-1]].report, set(counted)
    return any(
        it.event == "went_on" and it.report == report and it in standing
        for it in entries[: stops[-1]]
    )
