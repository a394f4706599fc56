"""What the launcher tells the worker."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields, replace

REPORT_VERSION = 1

PROGRESS_PREFIX = "##mltrain-metrics "
"""Starts a log line whose rest is one JSON object of new metrics. The worker hides such lines."""
ACTIVITY_PREFIX = "##mltrain-activity "
"""The same for what is new in the `Activity`."""
HIDDEN_PREFIXES = (PROGRESS_PREFIX, ACTIVITY_PREFIX)
WARNING_PREFIX = "mltrain: Warning: "
"""Starts a log line that the worker logs as a warning."""
GPUS_WORK = "GPUs work: "
GPUS_FAIL = "GPU NOT USABLE. "
"""Start what the launcher says of the node's GPUs."""

LONGEST_VALUE, LONGEST_SHORT_VALUE = 64 * 2**10, 2 * 2**10
"""Of a function's return, and of one that a short copy of the report is sure to hold."""

_LONG = (
    *("message", "value", "warnings", "inputs", "input_shapes"),
    *("metrics", "metric_ranges", "log_tail"),
)


@dataclass(frozen=True)
class Report:
    """How one start of a job ended."""

    job: str
    generation: str
    succeeded: bool
    reason: str | None = None
    """One of the words of `TrainingFailed.reason`. A stop from outside is `preempted`."""
    message: str = ""
    retryable: bool = True
    exit_code: int | None = None
    rank: int = 0
    """The rank that failed first."""
    output_uri: str | None = None
    output_is_checkpoint: bool = False
    """Whether the command left no model of its own, so that a checkpoint stands in."""
    output_files: int = 0
    output_stored_at: float | None = None
    inputs: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """The `url` and the `fingerprint` of each."""
    settings: str = ""
    """The plan's."""
    input_shapes: dict[str, str] = field(default_factory=dict)
    """With `settings`, the `shape` of each input that was listed."""
    metrics: dict[str, object] = field(default_factory=dict)
    """The last value of each metric. A number that is not finite is null."""
    metric_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The lowest and the highest finite value of each."""
    gpu_measured_seconds: float = 0.0
    gpu_idle_seconds: float = 0.0
    """Of this start's node time. A node that uses one of its four GPUs is idle by three parts."""
    attempts: int = 1
    """Starts of this generation so far, this one included."""
    run_seconds: float = 0.0
    """How long this job ran, over all its starts."""
    log_tail: str = ""
    kept: str = ""
    """After a failure, sentences that say what of the work is stored, and where."""
    is_output_kept: bool = False
    """After a failure, whether the nodes may remove what the command left of its output."""
    is_held: bool = False
    """Whether the nodes were held after this failure, which then stands however the job ends."""
    submission: str = ""
    """The plan's."""
    advice: str | None = None
    """What to do, where the usual advice for the reason does not fit."""
    metrics_are_cut: bool = False
    """Whether this is a short copy that had no room for every metric."""
    ranges_are_cut: bool = False
    warnings: list[str] = field(default_factory=list)
    """What whoever reads only the result must still know, such as a GPU that did not work."""
    has_value: bool = False
    value: str = ""
    """A function's return. It is JSON text, so that a copy which is cut has all of it or none."""

    def to_json(self) -> str:
        """What can be long comes last, so that a copy which is cut off keeps the verdict."""
        short = {"version": REPORT_VERSION, **asdict(self)}
        long = {name: short.pop(name) for name in _LONG}
        if not self.has_value:
            del short["has_value"], long["value"]
        return json.dumps({**short, **long}, allow_nan=False)

    def to_short_json(self, limit: int = 4096) -> str:
        """At most `limit` bytes. What matters least goes first: log, message, inputs, metrics."""
        short = self
        while len(text := short.to_json()) > limit:
            if len(short.log_tail) > (0 if self.succeeded else 500):
                short = replace(short, log_tail=short.log_tail[len(short.log_tail) // 8 + 1 :])
            elif len(json.dumps(short.value)) > LONGEST_SHORT_VALUE:
                short = replace(short, value="")
            elif len(short.message) > 500:
                short = replace(short, message=short.message[:499] + "…")
            elif len(short.warnings) > 1:
                short = replace(short, warnings=short.warnings[: len(short.warnings) // 2])
            elif short.inputs:
                short = replace(short, inputs={}, input_shapes={})
            elif short.metric_ranges:
                ranges = list(short.metric_ranges.items())
                fewer = dict(ranges[: len(ranges) * 7 // 8])
                short = replace(short, metric_ranges=fewer, ranges_are_cut=True)
            elif short.metrics:
                kept = dict(list(short.metrics.items())[: len(short.metrics) * 7 // 8])
                short = replace(short, metrics=kept, metrics_are_cut=True)
            elif short.log_tail or short.message:
                message = short.message[: len(short.message) // 2]
                short = replace(short, log_tail="", message=message)
            else:
                return replace(short, output_uri=None, warnings=[], value="").to_json()
        return text

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        """Read a report. Anything else, such as half of one, is a `ValueError`."""
        found = json.loads(text)
        if not isinstance(found, dict) or found.get("version") != REPORT_VERSION:
            raise ValueError(f"This is not a launcher's report of version {REPORT_VERSION}.")
        try:
            return cls(
                **{each.name: found[each.name] for each in fields(cls) if each.name in found}
            )
        except TypeError as error:
            raise ValueError(f"The launcher's report is incomplete: {error}") from None
