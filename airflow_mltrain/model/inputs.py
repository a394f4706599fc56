"""The options of one of a training's inputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_mltrain.launcher.protocol.selection import Selection


@dataclass(frozen=True)
class InputOptions:
    selection: "Selection"
    optional: bool = False
    copy: bool = True
    conn_id: str | None = None


def argument_of(name: str) -> str:
    return f"inputs[{name!r}]"
