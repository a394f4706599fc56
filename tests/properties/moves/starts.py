"""One start of a job. Its gate and its records are the launcher's own code, and it runs nothing."""

import contextlib
import copy
import math

from airflow_mltrain.launcher import gate
from airflow_mltrain.launcher.activity import recorder
from airflow_mltrain.launcher.failure import OUT_OF_TIME_STATUS, PREEMPTED_STATUS, Failure
from airflow_mltrain.launcher.process.halt import Halt
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import Activity, job_key
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.launcher.records import Records

_HEARTBEAT = 30
_CODES = {None: 0, "exit_code": 3, "preempted": PREEMPTED_STATUS}


class Start:
    def __init__(self, job, now):
        self.job, self.began = job, now
        self.is_training = False
        self._plan = plan = job.plan
        self._records = Records(copy.copy(job.store), plan, job.instance)
        self._key = job_key(plan.generation, plan.job)
        self._gate = contextlib.ExitStack()
        self._deadline = min(filter(None, (plan.deadline, plan.ends_by)), default=math.inf)

    def enter(self):
        """Give a code and a report if it ends at once."""
        plan, records = self._plan, self._records
        if self.began >= self._deadline:
            return OUT_OF_TIME_STATUS, self._report(plan.deadline_reason)
        try:
            self._gate.enter_context(gate.inside_gate(plan, records, 0, Halt(plan)))
        except Failure as failure:
            self.job.was_turned_away = True
            return failure.status, self._report(failure.reason)
        if done := records.last_word():
            self._gate.close()
            return 0, done
        self._count = records.count_start()
        self._activity = recorder._earlier(records.store.read(paths.ACTIVITY))
        self._mark("training", self.began)
        self.is_training = True
        return None

    def limit_reached(self, now):
        if now >= self._deadline:
            return self._plan.deadline_reason
        return self._plan.limit_reason if self._seconds(now) >= self._plan.max_runtime else None

    def keep_books(self, now):
        beat = now - (now - self.began) % _HEARTBEAT
        if beat > self._activity.written:
            self._write(beat)

    def end(self, now, reason):
        self.is_training = False
        self._mark("stopped", now)
        report = self._report(
            reason, attempts=self._count.attempt, run_seconds=self._seconds(now), exit_code=0
        )
        self._records.write_result(report)
        self._gate.close()
        return _CODES.get(reason, OUT_OF_TIME_STATUS), report

    def kill(self, now):
        self.keep_books(now)
        self.is_training = False
        self._records.store.delete = lambda names: None  # It has no time to leave its gate.
        self._gate.close()

    def _seconds(self, now):
        return self._count.earlier_seconds + now - self.began

    def _mark(self, phase, now):
        self._activity.add(Activity(phases={self._key: [(phase, now)]}))
        self._write(now)

    def _write(self, now):
        self._activity.written = now
        self._records.store.write(paths.ACTIVITY, self._activity.to_json().encode())
        if now > self.began:
            self._records.note_seconds(self._count, now - self.began)

    def _report(self, reason, **more):
        plan, metrics = self._plan, {"job": self.job.id}
        return Report(plan.job, plan.generation, not reason, reason, metrics=metrics, **more)
