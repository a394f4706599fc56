"""Makes a trainer's text fit for a terminal, which obeys what it is shown."""

import re

_RESET = "\x1b[0m"
# Not the styles that hide text, make it blink or change the character set.
_STYLE = (
    r"(?:[34]8[;:](?:5[;:]\d+|2::?\d+:\d+:\d+|2;\d+;\d+;\d+)"
    r"|0?[0-479]|2[1-9]|[34][0-79]|9[0-7]|10[0-7])"
)
_COLOUR = re.compile(rf"\x1b\[(?:{_STYLE}(?:;{_STYLE})*)?m", re.ASCII)
_CONTROL = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # Cursor moves, modes, queries and colours.
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90-\x9f]*(?:\x07|\x1b\\|\x9c)"  # Titles.
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


def only_colours(text: str) -> str:
    """Drop every control sequence but colours, and end those with their line."""
    if text.isprintable():  # As nearly every line of a log is.
        return text
    return "\n".join(map(_line, text.split("\n")))


def _line(text: str) -> str:
    text = _CONTROL.sub(lambda found: found[0] if _COLOUR.fullmatch(found[0]) else "", text)
    colours = _COLOUR.findall(text)
    is_left_on = colours and not re.fullmatch(r"\x1b\[0*m", colours[-1])
    return text + _RESET if is_left_on else text
