"""What all parts of one launcher share."""

from __future__ import annotations

from typing import NamedTuple

from .log.redaction import Redactor
from .log.stream import Log
from .process.halt import Halt
from .process.processes import Processes
from .protocol.plan import Plan
from .ranks.team import Team
from .records import Records
from .scratch import Scratch


class Node(NamedTuple):
    plan: Plan
    instance: str
    scratch: Scratch
    redactor: Redactor
    log: Log
    halt: Halt
    processes: Processes
    team: Team
    records: Records | None
