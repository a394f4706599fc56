"""The entry point: reads the plan, puts the parts together, and leaves with the right code."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import replace
from typing import NoReturn

from .environment.variables import hide_known_secrets
from .failure import as_failure
from .gate import inside_gate
from .job import JobRun
from .log.redaction import Redactor
from .log.stream import Log
from .node import Node
from .own_disk import refuse_own_disk
from .process.halt import Halt
from .process.processes import Processes
from .protocol.escaping import unescaped
from .protocol.plan import PLAN_VARIABLE, Location, Plan
from .protocol.report import Report
from .ranks.team import Team
from .ranks.topology import Topology, find_topology
from .records import Records
from .scratch import Scratch
from .stores import open_store
from .stores.base import report_delays_to

_BAD_PLAN_STATUS = 2


def main() -> NoReturn:
    os.environ.update(unescaped(os.environ))
    try:
        plan = _with_node_paths(_read_plan(sys.argv[1:]))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        print(f"mltrain: The plan cannot be read: {error!r}")
        print(f"mltrain: Give its file as the only argument, or its JSON in {PLAN_VARIABLE}.")
        sys.exit(_BAD_PLAN_STATUS)
    # Not sys.exit: an abandoned transfer may hold a lock that the interpreter would wait for.
    os._exit(_launch(plan))


def _launch(plan: Plan) -> int:
    halt, redactor = Halt(plan), Redactor()
    halt.catch_signals()
    hide_known_secrets(plan, redactor)
    log = Log(redactor)
    report_delays_to(log.warn)
    processes = Processes(log.pipe, halt)
    scratch = None
    try:
        if plan.doubts_mounts:
            halt.run(lambda: refuse_own_disk(plan))
        topology = find_topology(plan, os.environ)
        instance = re.sub(r"[^A-Za-z0-9]", "-", os.environ.get(plan.instance_env or "", ""))
        records = None
        if plan.records:
            records = Records(open_store(plan.records, plan.rclone), plan, instance)
        own_folder = records.store if records else None
        with inside_gate(plan, records, topology.rank, halt):
            scratch = halt.run(lambda: Scratch(plan, topology.rank, own_folder, log.say))
            team = _team(plan, topology, instance, halt, log)
            node = Node(plan, instance, scratch, redactor, log, halt, processes, team, records)
            report, status = JobRun(node).run()
    except Exception as error:
        failure = as_failure(error)
        log.say(failure.describe(own_rank=-1))
        message, status = redactor.hide_in_names(failure.message), failure.status
        report = Report(
            plan.job, plan.generation, False, failure.reason, message, failure.retryable
        )
        report = replace(report, advice=failure.advice)
    if plan.report_file:
        _leave_report(report, plan.report_file, log)
    processes.close()
    log.drain()
    if scratch:
        scratch.remove()
    return status


def _read_plan(arguments: list[str]) -> Plan:
    if not arguments:
        return Plan.from_json(os.environ[PLAN_VARIABLE])
    with open(arguments[0], encoding="utf-8") as file:
        return Plan.from_json(file.read())


def _with_node_paths(plan: Plan) -> Plan:
    """Make each path absolute. Where Batch puts its folders is known only on the node."""

    def path(text: str) -> str:
        return os.path.abspath(re.sub(r"^\$(AZ_BATCH_\w+)", lambda m: os.environ[m[1]], text))

    def on_node(at: Location) -> Location:
        return replace(at, address=path(at.address)) if at.kind == "path" else at

    files = plan.requirement_files
    return replace(
        plan,
        requirement_files=on_node(files) if isinstance(files, Location) else files,
        code=plan.code and on_node(plan.code),
        inputs={name: on_node(at) for name, at in plan.inputs.items()},
        records=plan.records and on_node(plan.records),
        successes=plan.successes and on_node(plan.successes),
        output=plan.output and on_node(plan.output),
        checkpoints=plan.checkpoints and on_node(plan.checkpoints),
        work_dir=plan.work_dir and path(plan.work_dir),
        other_work_dirs=plan.other_work_dirs and path(plan.other_work_dirs),
        shared_dir=plan.shared_dir and path(plan.shared_dir),
        start_folder=plan.start_folder and path(plan.start_folder),
        gpu_locks=plan.gpu_locks and path(plan.gpu_locks),
        report_file=plan.report_file and path(plan.report_file),
    )


def _team(plan: Plan, topology: Topology, instance: str, halt: Halt, log: Log) -> Team:
    if plan.nodes == 1:
        return Team(topology.master)
    from .ranks.meeting import Follower, Leader

    return (Leader if topology.rank == 0 else Follower)(plan, topology, instance, halt, log)


def _leave_report(report: Report, path: str, log: Log) -> None:
    try:
        # In place: a termination message is a mounted file, which cannot be replaced.
        with open(path, "w", encoding="ascii") as file:
            file.write(report.to_short_json())
    except OSError as error:
        log.say(f"The report could not be written: {error}")
