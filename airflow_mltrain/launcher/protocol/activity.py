"""What a task's jobs did on their nodes, thinned so that one small file holds it all."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Dict, List, Literal, Optional, Tuple

Phase = Literal[
    "starting", "fetching", "installing", "training", "resumed", "storing", "held", "stopped"
]
Mark = Tuple[Phase, float]
"""A phase, and the Unix time at which it began."""
Reading = Tuple[float, float, int]
"""A Unix time, a value, and how many samples it stands for."""
Hardware = Dict[str, Dict[str, List[Reading]]]
"""By measure and then by rank. What is not known has no reading.

`gpu` is in percent of the rank's GPUs, `cpu` in cores, and `gpu_memory` and `memory` in bytes.
"""

Rung = Tuple[int, Optional[float]]
"""A count of a metric's reports, and the value in that report. None stands for NaN."""

MOST_JOBS = 100
_MOST_MARKS = 200
_MOST_READINGS = 120
_READINGS_OF_A_MEASURE = 960


def job_key(generation: str, job: str) -> str:
    """A job's name comes again when its service has forgotten the earlier one."""
    return f"{generation}/{job}"


@dataclass
class Activity:
    version: Literal[1] = 1
    written: float = 0.0
    interval: float = 30.0
    """Seconds until it may be written again."""
    phases: dict[str, list[Mark]] = field(default_factory=dict)
    """By `job_key`, over all the job's starts."""
    hardware: Hardware = field(default_factory=dict)
    inputs: dict[str, dict[str, str | None]] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)
    saved: dict[str, float] = field(default_factory=dict)
    """For the latest job, by `job_key`: the seconds of training that its checkpoint holds."""
    held: str = ""
    """The short `Report` with which a hold began. A pod that is deleted takes its own with it."""
    rungs: dict[str, list[Rung]] = field(default_factory=dict)
    """For the metric of `early_stop`: those of the plan's rungs that it has reached."""
    reports: int = 0
    """How often it was reported in all, once the command has ended."""

    def add(self, new: Activity) -> None:
        """Take what happened next. The curves are not added to, but replaced by their owner."""
        for job, marks in new.phases.items():
            self.phases[job] = [*self.phases.get(job, ()), *marks][-_MOST_MARKS:]
        self.phases = dict(list(self.phases.items())[-MOST_JOBS:])
        self.inputs = new.inputs or self.inputs
        self.saved = new.saved or self.saved
        self.held = new.held or self.held
        self.rungs, self.reports = new.rungs or self.rungs, new.reports or self.reports
        for measure, ranks in new.hardware.items():
            known = self.hardware.setdefault(measure, {})
            most = min(_MOST_READINGS, max(4, _READINGS_OF_A_MEASURE // len(ranks or [0])))
            for rank, readings in ranks.items():
                for reading in readings:
                    known[rank] = _extended(known.get(rank, []), reading, measure, most)

    def to_json(self) -> str:
        given = {name: value for name, value in vars(self).items() if value}
        return json.dumps(given, separators=(",", ":"), allow_nan=False)


def _extended(curve: list[Reading], new: Reading, measure: str, most: int) -> list[Reading]:
    """Each reading but the last stands for as many samples as the first."""
    if curve and curve[-1][2] < curve[0][2]:
        return [*curve[:-1], _merged([curve[-1], new], measure)]
    if len(curve) >= most:
        return [_merged(pair, measure) for pair in _pairs([*curve, new])]
    return [*curve, new]


def _pairs(curve: list[Reading]) -> list[list[Reading]]:
    return [curve[index : index + 2] for index in range(0, len(curve), 2)]


def _merged(readings: list[Reading], measure: str) -> Reading:
    samples = sum(count for _, _, count in readings)
    # It is the peak of memory that ends a job.
    if measure.endswith("memory"):
        return readings[0][0], max(value for _, value, _ in readings), samples
    mean = sum(value * count for _, value, count in readings) / max(1, samples)
    return readings[0][0], round(mean, 5), samples
