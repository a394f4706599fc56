"""The life of one custom job, and what a test can do to it."""

import contextlib
from collections import defaultdict

from google.cloud.aiplatform_v1.types import JobState, Scheduling
from google.rpc import code_pb2

from tests.standins.vertex.clock import stamp
from tests.standins.vertex.replica import Replica
from tests.support.network import free_port

QUEUED, PENDING, RUNNING, SUCCEEDED, FAILED, CANCELLING, CANCELLED = (
    JobState[f"JOB_STATE_{name}"]
    for name in ("QUEUED", "PENDING", "RUNNING", "SUCCEEDED", "FAILED", "CANCELLING", "CANCELLED")
)
_FINAL = (
    SUCCEEDED,
    FAILED,
    CANCELLED,
    JobState.JOB_STATE_EXPIRED,
    JobState.JOB_STATE_PARTIALLY_SUCCEEDED,
)
_RETRIED_EXIT_CODES = (6, 11, 134, 139)
_MORE = "To find out more about why your job exited please check the logs."


class Job:
    def __init__(self, service, message, creator):
        self.service = service
        self.creator = creator
        self.message = message
        """The published `CustomJob`, as a plain protobuf message."""
        *_, self.region, _, self.id = message.name.split("/")
        self.ports = defaultdict(free_port)
        self.created = self._waiting_since = service.clock.now()
        self.listed_from = self.created + service.listing_delay
        self.starts = 0
        self.node_seconds = 0.0
        """What would be billed, up to the latest stop."""
        self._nodes = sum(pool.replica_count for pool in message.job_spec.worker_pool_specs)
        self._replicas = []
        self._first_started = self._started = self._after_stop = self._late_error = None
        self._first_failure = None
        self._kill_at = 0.0
        self._is_frozen = False
        self._preemptions = self._retries = 0
        stamp(message.create_time, self.created)
        self._enter(QUEUED)

    @property
    def is_live(self):
        return self.message.state not in _FINAL

    @property
    def is_running(self):
        return self.message.state == RUNNING

    @property
    def output(self):
        return self.service.logs.text(self.id)

    def log(self, text, task="workerpool0-0"):
        self.service.logs.write(self.id, task, text)

    def exit(self, code=0):
        """End as if the primary replica had exited."""
        with self._now():
            self._exited("workerpool0-0", code)

    def preempt(self, grace=None):
        """Take the nodes away. A spot job starts again, up to six times."""
        with self._now():
            self._preemptions += 1
            if self._scheduling.strategy == Scheduling.Strategy.SPOT and self._preemptions <= 6:
                self._stop(self._restart, grace)
            else:
                message = "The replica workerpool0-0 was preempted. Reason: STOCKOUT."
                self._stop(lambda: self._end(FAILED, code_pb2.UNAVAILABLE, message), grace)

    def wait_anew(self):
        """Count `provisioning_time` from now, as when capacity has come back."""
        self._waiting_since = self.service.clock.now()

    def run_out_of_memory(self):
        self.fail(
            "The replica workerpool0-0 ran out of memory and exited with a non-zero status of "
            f"137(SIGKILL). {_MORE}"
        )

    def fail(self, message, code=code_pb2.INVALID_ARGUMENT):
        with self._now():
            self._stop(lambda: self._end(FAILED, code, message), grace=0)

    def force_state(self, state):
        """Stay in any state until cancelled, even a number that the enum does not have."""
        with self._now():
            self.message.state, self._is_frozen = state, True

    def cancel(self):
        with self._now():
            self._enter(CANCELLING)
            self._stop(lambda: self._end(CANCELLED, code_pb2.CANCELLED, "CANCELED"))

    def kill(self):
        for replica in self._replicas:
            replica.kill()

    def step(self, now):
        """Make one change that is due, and say whether there was one."""
        if self._late_error and now >= self._late_error[0]:
            _, self.message.error.code, self.message.error.message = self._late_error
            self._late_error = None
        before = self.message.state, self._after_stop
        if self._after_stop:
            self._step_stopping(now)
        elif self._is_frozen:
            return False
        elif self.message.state in (QUEUED, PENDING):
            self._step_waiting(now)
        elif self.is_running:
            self._step_running(now)
        return before != (self.message.state, self._after_stop)

    @property
    def _scheduling(self):
        return self.message.job_spec.scheduling

    @contextlib.contextmanager
    def _now(self):
        with self.service.lock:
            self.service.settle()
            assert self.is_live, f"Job {self.id} has already ended:\n{self.output}"
            yield
            self.service.settle()

    def _step_waiting(self, now):
        service, scheduling = self.service, self._scheduling
        if self.message.state == QUEUED:
            if not service.over_quota(self.message):
                self._enter(PENDING)
                self._waiting_since = now
                # The reference says otherwise, but real jobs have one while they are pending.
                stamp(self.message.start_time, now)
                self.log("Waiting for job to be provisioned.", "service")
        elif service.no_capacity:
            patience = service.capacity_patience
            if scheduling.strategy == Scheduling.Strategy.FLEX_START:
                patience = scheduling.max_wait_duration.seconds or 86400
            if now >= self._waiting_since + patience:
                message = f"Resources are insufficient in region: {self.region}. Please try "
                self._end(FAILED, code_pb2.RESOURCE_EXHAUSTED, message + "a different region.")
        elif now >= self._waiting_since + service.provisioning_time:
            self._start(self._waiting_since + service.provisioning_time, now)

    def _start(self, ready, now):
        pools = self.message.job_spec.worker_pool_specs
        if (image := pools[0].container_spec.image_uri) in self.service.missing_images:
            message = f"The replica workerpool0-0 failed to pull image '{image}': not found."
            self._end(FAILED, code_pb2.INVALID_ARGUMENT, message)
            return
        self.starts += 1
        self._started = ready if self.service.provisioning_time else now
        if self._first_started is None:
            self._first_started = self._started
            stamp(self.message.start_time, self._started)
        self._enter(RUNNING)
        self.log("Job is running.", "service")
        if self.service.runs_processes:
            self._replicas = [
                Replica(self, number, index)
                for number, pool in enumerate(pools)
                for index in range(pool.replica_count)
            ]

    def _step_running(self, now):
        failed = next((each for each in self._replicas if each.exit_code), None)
        limit = self._first_started + (self._scheduling.timeout.seconds or 7 * 86400)
        if self._replicas and self._replicas[0].exit_code == 0:
            self._exited(self._replicas[0].name, 0)
        elif failed and self.service.restarts_failed_containers and not self._first_failure:
            self._first_failure = failed
            self.starts += 1
            self._replicas[self._replicas.index(failed)] = Replica(self, *failed.place)
        elif self._first_failure:
            if not self.service.restarts_failed_containers:
                self._exited(self._first_failure.name, self._first_failure.exit_code)
        elif failed:
            self._exited(failed.name, failed.exit_code)
        elif now >= limit:
            self._stop(lambda: self._end(CANCELLED, code_pb2.CANCELLED, "CANCELED"), at=limit)

    def _exited(self, name, code):
        if code == 0:
            self._stop(lambda: self._end(SUCCEEDED), grace=0)
        elif (
            code in _RETRIED_EXIT_CODES
            and self._retries < 3
            and not self._scheduling.disable_retries
        ):
            self._retries += 1
            self._stop(self._restart)
        else:
            message = f"The replica {name} exited with a non-zero status of {code}. {_MORE}"
            self._stop(lambda: self._end(FAILED, code_pb2.INVALID_ARGUMENT, message))

    def _stop(self, then, grace=None, at=None):
        now = self.service.clock.now()
        if self._started is not None:
            self.node_seconds += ((at or now) - self._started) * self._nodes
            self._started = None
        self._after_stop = then
        self._kill_at = now + (self.service.grace_period if grace is None else grace)
        if grace != 0:
            for replica in self._replicas:
                replica.terminate()

    def _step_stopping(self, now):
        if all(replica.exit_code is not None for replica in self._replicas):
            if self.message.state != CANCELLING or not self.service.holds_cancels:
                then, self._after_stop, self._replicas = self._after_stop, None, []
                then()
        elif now >= self._kill_at:
            self.kill()

    def _restart(self):
        self._waiting_since, self._first_failure = self.service.clock.now(), None
        self._enter(PENDING)

    def _end(self, state, code=None, message=None):
        now = self.service.clock.now()
        self._enter(state)
        stamp(self.message.end_time, now)
        if message:
            self._late_error = now + self.service.error_delay, code, message
        endings = {SUCCEEDED: "completed successfully", FAILED: "failed", CANCELLED: "cancelled"}
        self.log(f"Job {endings[state]}.", "service")

    def _enter(self, state):
        self.message.state = state
        self.message.web_access_uris.clear()
        if state == RUNNING and self.message.job_spec.enable_web_access:
            for number, pool in enumerate(self.message.job_spec.worker_pool_specs):
                for name in (f"workerpool{number}-{index}" for index in range(pool.replica_count)):
                    self.message.web_access_uris[name] = f"{name}-{self.id}.shell.invalid"
        stamp(self.message.update_time, self.service.clock.now())
