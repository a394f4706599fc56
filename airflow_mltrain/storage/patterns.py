"""Compiles `include` and `exclude`, which are patterns like those of `.gitignore`."""

from airflow_mltrain.launcher.protocol.selection import Pattern, Selection
from airflow_mltrain.model.errors import BadArgument

_NOT_PATTERNS = "is not a pattern or a list of patterns.", "Write it like ['*.jpg', 'labels/']."


def select(include: object = None, exclude: object = None) -> Selection:
    return Selection(_compile("include", include), _compile("exclude", exclude))


def parse_patterns(argument: str, value: object) -> list[str]:
    patterns = [] if value is None else [value] if isinstance(value, str) else value
    if not isinstance(patterns, list | tuple) or not all(
        isinstance(pattern, str) and pattern.strip() for pattern in patterns
    ):
        raise BadArgument(argument, value, *_NOT_PATTERNS)
    if isinstance(value, str) and value.strip().startswith(("['", '["', "('")):
        fix = "Give the DAG render_template_as_native_obj=True, or write one template for each."
        raise BadArgument(argument, value, "is a list that a template printed as text.", fix)
    return list(patterns)


def _compile(argument: str, value: object) -> list[Pattern]:
    from pathspec import GitIgnoreSpec  # Not while a DAG file is parsed.

    texts = parse_patterns(argument, value)
    # To git, "#x" is a comment and "./x" matches nothing. Nobody means either here.
    lines = [f"\\{p}" if p[0] == "#" else p[1:] if p.startswith("./") else p for p in texts]
    try:
        compiled = GitIgnoreSpec.from_lines(lines).patterns
    except ValueError:
        raise BadArgument(argument, value, *_NOT_PATTERNS) from None
    return [
        Pattern(text, each.regex.pattern if each.regex else "(?!)", each.include is False)
        for text, each in zip(texts, compiled, strict=True)
    ]
