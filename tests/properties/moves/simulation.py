"""Plays one schedule of a `Train`. A target's number is its place in the first list."""

import re
from itertools import pairwise

from greenlet import GreenletExit

from tests.properties.referee import BAD_ENDING, require
from tests.properties.simulation import Simulation, is_to_write
from tests.properties.workers import After, Asleep, Crash, Terminate, Worker

LONGEST_LIFE = 3600 + 1800 + 900
"""The longest wait, `max_runtime`, and the times to send a job and to stop it."""
_SHORTEST_SLEEP, _LONGEST_SLEEP = 40, 640
_STORAGE = re.compile(r"://|/example-bucket|/mltraintest|/task/")


class MovingWorker(Worker):
    """As under Airflow, `on_kill` is a signal's handler, after which the task runs on."""

    woke = 0.0
    idle_polls = 0
    is_killed = False

    def pause(self, at):
        """One that has been killed makes no call while its stack unwinds."""
        if self.is_killed:
            raise Crash
        try:
            return super().pause(at)
        except (Crash, GreenletExit):
            self.is_killed = not self._trigger
            raise
        except Terminate:
            if self._trigger:
                raise
        self.is_terminated = True
        self._task.on_kill()
        return self.pause(at)


class Moves(Simulation):
    worker = MovingWorker

    def __init__(self, world, schedule):
        super().__init__(world, schedule)
        self._away_until = {"task": 0.0, "targets": 0.0}
        self._walls_in_triggers = "walled" in schedule.traits

    def play(self):
        try:
            self._take_steps()
            self._end_workers()
            self.trace.append("the last try")
            self.heal()
            self._last_try()
            self.world.skip(200)
            was_cut_short = any(
                name.startswith(("crashes", "lost", "calls l")) for name in self.counts
            )
            self._referee.judge_rest(may_keep_empty_leases=was_cut_short)
            self.world.skip(LONGEST_LIFE)
            self._referee.judge_rest(may_keep_empty_leases=False)
            self._referee.judge_spending()
        finally:
            self._end_workers()
            for job in self.world.jobs:
                if job.is_training:
                    job.start.kill(self.world.now())
        jobs = self.world.jobs
        self.counts.update(self._referee.counts, jobs=len(jobs))
        self.counts["moves"] = sum(a.target is not b.target for a, b in pairwise(jobs))
        self.counts["turned away"] = sum(job.was_turned_away for job in jobs)

    @property
    def first(self):
        """The oldest worker."""
        return self._workers[0]

    @property
    def last(self):
        """The newest worker."""
        return self._workers[-1]

    def _last_try(self):
        """It succeeds, unless the money has gone. After a clear it succeeds in any case."""
        self.retry()
        self._run(self.last, finishes=True)
        if self.world.max_cost and getattr(self.last.error, "reason", None) == "budget":
            self.counts["budgets used up"] += 1
            self.clear()
            self.retry()
            self._run(self.last, finishes=True)
        require(self.last.result, BAD_ENDING, self.last.error or "it never ended")

    def retry(self):
        self._referee.latest_try = self._instance.try_number + 1
        super().retry()

    def relist(self, first, count):
        """From the next try on, the list has so many targets, and begins with this one."""
        targets = self.world.targets
        self.world.listed = (targets * 2)[first % len(targets) :][: min(count, len(targets))]
        self.counts["changed lists"] += 1

    def vanish(self):
        """Vertex AI keeps a job in its queue for ever. One that gets a node late gives up."""
        self._end_workers()
        self.world.skip(LONGEST_LIFE)
        self.heal()
        self.world.skip(100)
        self._referee.judge_rest(may_keep_empty_leases=False)
        self.counts["absences"] += 1

    def quiet(self):
        """The task has been stopped, and what is left of it must go without waiting for a limit."""
        self._end_workers()
        self.world.skip(900)
        self._referee.judge_rest(may_keep_empty_leases=False)

    # How far a worker gets.

    def polls(self, age, count):
        for _ in range(count):
            self.poll(age)

    def writes(self, age, count):
        """Run until just after so many writes. Whatever trains meanwhile goes on."""
        for _ in range(count):
            self._run(self._aged(age), 400, until=lambda at: isinstance(at, After) and at.is_write)

    def up_to_write(self, age, count):
        """Make so many writes, and stop before the next. Whatever trains meanwhile succeeds."""
        for _ in range(count + 1):
            self._run(self._aged(age), until=is_to_write, finishes=True)

    def prevail(self, age):
        before = self.counts["writes"]
        super().prevail(age)
        self.counts.setdefault("writes to prevail", self.counts["writes"] - before)

    def submit(self, age):
        """Run up to the request that makes a job."""
        pattern = r"POST .*/(customJobs|tasks|namespaces/\w+/jobs)$"
        self._run(self._aged(age), 600, until=lambda at: re.match(pattern, getattr(at, "call", "")))

    def begin(self, age):
        """Run until a job trains, or for a few rounds."""
        for _ in range(10):
            if not self.world.trainers():
                self.poll(age)

    # What befalls the services and the trainer.

    def full(self, number):
        self._target(number).set_room(False, True)
        self.counts["targets without capacity"] += 1

    def quota(self, number):
        self._target(number).set_room(True, False)
        self.counts["targets without quota"] += 1

    def room(self, number):
        self._target(number).set_room(True, True)

    def dark(self, seconds):
        """Airflow loses the service that has the newest job, or else the first."""
        job = self.world.jobs[-1] if self.world.jobs else None
        (job.target if job else self.world.listed[0]).dark_until = self.world.now() + seconds
        held = "training" if job and job.is_training else "queued" if job and job.is_live else "no"
        self.counts[f"dark with {held} job"] += 1

    def away(self, is_a_targets, seconds):
        """Airflow loses the task's storage, or that of the targets. Their nodes do not."""
        self._away_until["targets" if is_a_targets else "task"] = self.world.now() + seconds
        self.counts["storage outages"] += 1

    def heal(self):
        self._away_until = dict.fromkeys(self._away_until, 0.0)
        for target in self.world.targets:
            target.dark_until = min(target.dark_until, self.world.now())
            target.set_room(True, True)

    def preempt(self, has_notice=1):
        for job in self._trainers()[:1]:
            self.counts["preemptions"] += 1
            self.world.preempt(job, has_notice)

    def starve(self, has_notice=1):
        """Preempt the job, and leave its target no capacity."""
        for job in self._trainers()[:1]:
            self.full(self.world.targets.index(job.target))
            self.preempt(has_notice)

    def _target(self, number):
        return self.world.targets[number % len(self.world.targets)]

    def _resume(self, worker, loses=False):
        world, at = self.world, worker.at
        if isinstance(at, Asleep):
            # A worker may always be slow, and a poll that changes nothing only costs time.
            least = min(_LONGEST_SLEEP, _SHORTEST_SLEEP << max(0, worker.idle_polls - 3))
            worker.idle_polls += 1
            world.skip(max(at.until, at.since + least * (at.until > at.since)) - world.now())
        elif at:
            worker.idle_polls *= not at.is_write
            self.counts["writes"] += is_to_write(at)
            target = world.target_of(at.call)
            if self._is_cut_off(worker, target):
                self.counts["calls lost to outages"] += 1
                loses = True
            if target:
                self._referee.note_silence(target) if loses else target.before_a_call()
        if not isinstance(at, After) and not getattr(at, "call", None):
            worker.woke = world.now()
        self._note(worker, worker.switch(loses) if worker else worker.switch(), loses)

    def _is_cut_off(self, worker, target):
        now, call = self.world.now(), worker.at.call
        if target:
            return now < target.dark_until or (self._walls_in_triggers and worker._trigger)
        whose = "task" if "/turns/" in call or "/task/" in call else "targets"
        return _STORAGE.search(call) and now < self._away_until[whose]
