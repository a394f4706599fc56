"""The argument `early_stop`."""

from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction

from msgspec import Struct

from .directions import Direction, direction, parse_direction
from .errors import BadArgument
from .units import parse_count

_KEYS = ("metric", "mode", "after", "keep")
_EXAMPLE = "Write it like 'val_loss', or {'metric': 'score', 'mode': 'max', 'after': 5}."
_MOST_KEPT = 0.9
_MOST_REPORTS = 10**6


class EarlyStop(Struct, frozen=True):
    metric: str
    mode: Direction
    after: int = 3
    keep: float = 1 / 3

    @property
    def rungs(self) -> list[int]:
        """The counts of reports at which a trial is compared with the others."""
        counts, count = {self.after}, float(self.after)
        while (count := count / self.keep) <= _MOST_REPORTS:
            counts.add(round(count))
        return sorted(counts)


def parse(name: str, value: object) -> EarlyStop | None:
    """`False` turns it off, as for one task under `default_args`."""
    if str(value).lower() == "false":
        return None
    if not isinstance(value, str | Mapping) or str(value).lower() == "true":
        raise BadArgument(name, value, "is neither a metric's name nor a dict.", _EXAMPLE)
    given = {"metric": value} if isinstance(value, str) else value
    for key in given.keys() - _KEYS:
        raise BadArgument(name, key, "is none of its keys.", f"They are: {', '.join(_KEYS)}.")
    given = {key: each for key, each in given.items() if str(each).strip() not in ("", "None")}
    if not isinstance(metric := given.get("metric"), str):
        raise BadArgument(name, value, "names no metric.", _EXAMPLE)
    metric = metric.strip()
    if not (mode := given.get("mode", direction(metric))) and "mode" not in given:
        fix = f"Write it like {{'metric': {metric!r}, 'mode': 'max'}}, or with 'min'."
        raise BadArgument(name, metric, "does not tell whether more or less is better.", fix)
    rule = EarlyStop(metric, parse_direction(f"{name}['mode']", mode))
    after = parse_count(f"{name}['after']", given.get("after", rule.after))
    keep = _share(f"{name}['keep']", given.get("keep", rule.keep))
    return EarlyStop(metric, rule.mode, after, keep)


def _share(name: str, value: object) -> float:
    text = str(value).replace(" ", "")
    with suppress(ValueError, ArithmeticError):
        number = text.removesuffix("%")
        share = float(Fraction(number) if "/" in number else number)
        share /= 1 if number == text else 100
        if 0 < share <= _MOST_KEPT:
            return share
    fault = f"is not a share of the trials, above 0 and up to {_MOST_KEPT}."
    raise BadArgument(name, value, fault, "Write it like 0.25, '1/4' or '25%'.")
