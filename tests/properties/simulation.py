"""Plays one schedule: one task instance, its workers, and all that befalls them."""

import copy
from collections import Counter
from datetime import timedelta

from tests.properties import workers
from tests.properties.referee import BAD_ENDING, require
from tests.properties.workers import After, Asleep, Before, Crash, Terminate, Worker
from tests.properties.worlds import LISTING_DELAY
from tests.support.tasks import TaskInstance

OUTAGE = 600
_MOST_STOPS = 3000


class Simulation:
    """A step's `age` picks among the workers that still run: 0 is the newest."""

    worker = Worker

    def __init__(self, world, schedule):
        self.world, self.schedule = world, schedule
        self.counts = Counter()
        self.trace = []
        self._referee = world.referee(world)
        self._instance = TaskInstance(world.run_id)
        self._workers = []
        self._generation = self._version = 0
        self._is_cleared = True
        self._outage_ends = 0.0

    def play(self):
        """Take each step, and then give the task a last try that nothing disturbs."""
        try:
            self._take_steps()
            self._end_workers()
            lag = LISTING_DELAY if "lagging" in self.schedule.traits else 0
            self.world.skip(max(lag, self._outage_ends - self.world.now()))
            self.world.settle()
            self.trace.append("the last try")
            self.retry()
            self.prevail(0)
            self.world.check_history()
            self.counts["jobs"] = len(self._referee.generations)
        finally:
            self._end_workers()

    def _take_steps(self):
        for step in self.schedule.steps:
            self.trace.append(step)
            name, *numbers = step.split()
            getattr(self, name)(*map(int, numbers))

    # What Airflow and its users do.

    def retry(self):
        """Begin the next try. Earlier workers go on, as those that Airflow has lost do."""
        self._instance.try_number += 1
        self._is_cleared = False
        self.double()

    def double(self):
        """Give the latest try to a second worker."""
        if self._is_cleared:
            return self.retry()
        operator = self.world.training(
            task_id="train",
            retries=9,
            env={"VERSION": str(self._version)},
            deferrable="deferred" in self.schedule.traits,
        )
        self._workers.append(self.worker(copy.copy(self._instance), operator, self._generation))
        self.counts["workers"] += 1
        return self._resume(self._workers[-1])

    def clear(self):
        self._instance.clear()
        self._generation += not self._is_cleared
        self._is_cleared = True
        self.counts["clears"] += 1

    def rerun(self):
        """Clear the whole DAG run."""
        self.clear()
        run = self._instance.dag_run = copy.copy(self._instance.dag_run)
        run.start_date += timedelta(seconds=1)
        run.clear_number += 1

    def change(self):
        self._version += 1
        self.counts["changed specs"] += 1

    def vanish(self):
        """Airflow is gone, for longer than a job may last."""
        self._end_workers()
        self.world.outlast_the_limit()
        self._referee.judge_absence()
        self.counts["absences"] += 1

    # How far a worker gets.

    def step(self, age, stops):
        self._run(self._aged(age), stops)

    def reach(self, age):
        """Run up to the next write, or sleep."""
        self._run(self._aged(age), until=lambda at: isinstance(at, Asleep) or is_to_write(at))

    def poll(self, age):
        self._run(self._aged(age), until=lambda at: isinstance(at, Asleep))

    def train(self, age, stops):
        """Like `step`, but whatever trains succeeds while the worker sleeps."""
        self._run(self._aged(age), stops, finishes=True)

    def prevail(self, age):
        """The worker runs to its end, which must be a success."""
        if worker := self._aged(age):
            before = self.counts["stops"]
            self._run(worker, finishes=True)
            self.counts.setdefault("stops to prevail", self.counts["stops"] - before)
            require(worker.result, BAD_ENDING, worker.error or "it never ended")

    # What befalls a worker, at the stop where it is.

    def crash(self, age):
        if worker := self._aged(age):
            self.counts[f"crashes {type(worker.at).__name__.lower()}"] += 1
            self._interrupt(worker, Crash)

    def terminate(self, age):
        if (worker := self._aged(age)) and not worker.is_terminated:
            self.counts["terminations"] += 1
            self._interrupt(worker, Terminate)

    def lose(self, age):
        """The request is lost if it has not been sent, and otherwise its reply."""
        if (worker := self._aged(age)) and not isinstance(worker.at, Asleep):
            self.counts["lost replies" if isinstance(worker.at, After) else "lost requests"] += 1
            self._resume(worker, loses=True)

    # What befalls the service and the trainer.

    def outage(self):
        if not self._outage_ends:
            self._outage_ends = self.world.now() + OUTAGE
            self.counts["outages"] += 1

    def wait(self, seconds):
        self.world.sleep(seconds)

    def succeed(self):
        for trainer in self._trainers()[:1]:
            self.world.finish(trainer, 0)

    def fail(self):
        for trainer in self._trainers()[:1]:
            self.counts["failures"] += 1
            self.world.finish(trainer, 3)

    def preempt(self):
        self.world.settle()
        for trainer in self.world.preemptible()[:1]:
            self.counts["preemptions"] += 1
            self.world.preempt(trainer)

    def _trainers(self):
        self.world.settle()
        return self.world.trainers()

    def _aged(self, age):
        alive = [worker for worker in reversed(self._workers) if not worker.dead]
        return alive[min(age, len(alive) - 1)] if alive else None

    def _run(self, worker, stops=_MOST_STOPS, until=lambda at: False, finishes=False):
        for _ in range(stops):
            if worker is None or worker.dead:
                return
            if finishes and isinstance(worker.at, Asleep) and not self._is_out:
                for trainer in self._trainers():
                    self.world.finish(trainer, 0)
            self._resume(worker)
            if until(worker.at):
                return

    @property
    def _is_out(self):
        return self.world.now() < self._outage_ends

    def _resume(self, worker, loses=False):
        if isinstance(worker.at, Asleep):
            pass_time = self.world.skip if self._is_out else self.world.sleep
            pass_time(max(0.0, worker.at.until - self.world.now()))
        elif worker.at and self._is_out:
            self.counts["calls lost to outages"] += 1
            loses = True
        self._note(worker, worker.switch(loses) if worker else worker.switch(), loses)

    def _interrupt(self, worker, signal):
        self._note(worker, worker.throw(signal), lost=True)

    def _note(self, worker, at, lost):
        worker.at = at
        self.counts["stops"] += 1
        self.counts["calls"] += isinstance(at, After)
        if not isinstance(at, Before):
            what = at or worker.error or (worker.result and "succeeded") or "gone"
            self.trace.append(f"    worker {self._workers.index(worker)}: {what}")
        self._referee.watch(worker, lost)

    def _end_workers(self):
        for worker in self._workers:
            worker.throw()


def is_to_write(at):
    return isinstance(at, Before) and at.is_write


def play(service, schedule):
    """Give the simulation that has been played. A broken promise says how it came about."""
    with service.world(schedule) as world:
        workers.here.world = world
        world.prepare()
        simulation = getattr(service, "simulation", Simulation)(world, schedule)
        try:
            simulation.play()
        except Exception as error:
            error.add_note("\n".join([f"The schedule: {schedule}", *simulation.trace[-400:]]))
            raise
        return simulation
