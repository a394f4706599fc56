"""Reads amounts and names as people write them. Templates give text, so each parser takes that."""

import math
import re
from collections.abc import Callable
from datetime import timedelta

from .errors import BadArgument

_NUMBER = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)"
_SECONDS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = r"w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_DURATION_PART = rf"({_NUMBER}) *+({_UNIT})(?:, | )*+"
# As Python prints a timedelta. "1:30" could be hours or minutes, so it is not read.
_CLOCK = re.compile(r"(?<![0-9:.])([0-9]++):([0-5][0-9]):([0-5][0-9](?:\.[0-9]++)?)$")
# As the form gives a Param of the format "duration". A month has no fixed length.
_ISO = re.compile(r"p((?:[0-9.]++[wd])*+)(?:t([0-9.hms]++))?")
_QUOTES = ('""', "''", "“”", "\u2018\u2019")
_LONGEST_DURATION = 366 * 86400
_SMALLEST_SIZE = 2**20
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def matching(pattern: str, fault: str, fix: str | None = None) -> Callable[[str, object], str]:
    """Give a parser for text that must match a regular expression, such as a service's names."""

    def parse(name: str, value: object) -> str:
        # Native rendering makes a number of a name like "2024".
        text = str(value).strip() if type(value) is int or isinstance(value, str) else None
        if text is None or not re.fullmatch(pattern, text):
            raise BadArgument(name, value, fault, fix)
        return text

    return parse


def _finite(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _seconds(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str) or _finite(value) is not None:
        return _finite(value)
    text = value.strip().lower()
    text = "".join(iso.groups("")) if (iso := _ISO.fullmatch(text)) else text
    text = _CLOCK.sub(r"\1h\2m\3s", text)
    text = re.sub(r"(?<=h) ?([0-5][0-9])$", r"\1m", text)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        return None
    parts = re.findall(_DURATION_PART, text)
    return sum(float(amount) * _SECONDS[unit[0]] for amount, unit in parts)


def parse_duration_or_zero(name: str, value: object) -> float:
    seconds = _seconds(value)
    if seconds is None or not 0 <= seconds <= _LONGEST_DURATION:
        fix = "Write it like '90m', '1h30m', '1:30:00', seconds or a timedelta."
        raise BadArgument(name, value, "is not a duration of up to a year.", fix)
    return seconds


def parse_duration(name: str, value: object) -> float:
    if not (seconds := parse_duration_or_zero(name, value)):
        raise BadArgument(name, value, "leaves no time at all.", "Write it like '90m'.")
    return seconds


def parse_max_age(name: str, value: object) -> float:
    """A duration, or a flag: yes is any age, and no is none."""
    if (flag := _FLAGS.get(str(value).strip().lower())) is not None:
        return math.inf if flag else 0.0
    try:
        return parse_duration_or_zero(name, value)
    except BadArgument:
        fault = "is not True, False or a duration of up to a year."
        raise BadArgument(name, value, fault, "Write it like True or '7d'.") from None


def parse_size(name: str, value: object) -> int:
    """Give bytes. `Gi` and `GiB` count in 1024s, and `G` and `GB` in 1000s."""
    size = _finite(value)
    match = re.fullmatch(rf"({_NUMBER}) *([kmgtp])(i?)b?", str(value).strip(), re.IGNORECASE)
    # To Kubernetes a bare "m" is a thousandth, so "500m" of memory is too unclear to guess at.
    if match and not match[0].endswith("m"):
        base = 1024 if match[3] else 1000
        size = float(match[1]) * base ** ("kmgtp".index(match[2].lower()) + 1)
    if size is None or not math.isfinite(size):
        raise BadArgument(name, value, "is not a size.", "Write it like '16Gi' or '16GB'.")
    if size < _SMALLEST_SIZE and not (match and size > 0):
        raise BadArgument(name, value, "counts bytes, and is too few.", "Write it like '16Gi'.")
    return math.ceil(size)


def parse_cpus(name: str, value: object) -> float:
    in_thousandths = re.fullmatch(r"([0-9]{1,12})m", str(value).strip())
    cpus = int(in_thousandths[1]) / 1000 if in_thousandths else _finite(value)
    if cpus is None or cpus < 0.001:
        raise BadArgument(name, value, "is not a number of CPUs.", "Write it like 2 or '500m'.")
    return cpus


def parse_count_or_zero(name: str, value: object) -> int:
    number = _finite(value)
    if number is None or number < 0 or not number.is_integer():
        raise BadArgument(name, value, "is not a count.", "Write a whole number, like 2.")
    return int(number)


def parse_count(name: str, value: object) -> int:
    if not (count := parse_count_or_zero(name, value)):
        raise BadArgument(name, value, "is too few.", "Write 1 or more.")
    return count


def parse_priority(name: str, value: object) -> int:
    number = _finite(value)
    if number is None or abs(number) > 1000 or not number.is_integer():
        fix = "Write a whole number from -1000 to 1000. A higher one goes first."
        raise BadArgument(name, value, "is not a priority.", fix)
    return int(number)


def parse_flag(name: str, value: object) -> bool:
    """A template gives `"False"`, which Python would take for true."""
    if (word := str(value).strip().lower()) not in _FLAGS:
        raise BadArgument(name, value, "is not True or False.")
    return _FLAGS[word]


def parse_money(name: str, value: object) -> float:
    amount = _finite(value)
    if amount is None or amount <= 0:
        raise BadArgument(name, value, "is not an amount above zero.", "Write it like 12.5.")
    return amount


def unwrapped(text: str) -> str:
    """Drop the space, and the pair of quotes, that come along when a path is pasted."""
    text = text.strip()
    is_quoted = len(text) > 2 and text[0] + text[-1] in _QUOTES and text[-1] not in text[1:-1]
    return text[1:-1].strip() if is_quoted else text


def passable(name: str, value: str) -> str:
    """Refuse text that no command or variable can carry."""
    if re.search("[\0\ud800-\udfff]", value):
        raise BadArgument(name, value, "holds a NUL or a broken character.", "Remove it.")
    return value


def show_duration(seconds: float) -> str:
    """Give the two largest units, as in `1 h 30 min`."""
    left = round(seconds)
    parts: list[str] = []
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        count, left = divmod(left, length)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(filter(None, parts[:2])) or f"{seconds:.1g} s"


def show_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"
