"""What a simulation needs of a service. A *service* has `lanes`, and gives a `world(schedule)`."""

import uuid
from dataclasses import dataclass

from airflow_mltrain.launcher.protocol.report import Report
from tests.properties.referee import Referee

LIMITS = {"max_queue_time": 1200, "max_runtime": 1800, "grace_period": 5}
LISTING_DELAY = 20
LONGEST_LIFE = sum(LIMITS.values()) + 90
"""With the minute in which the launcher stores its work, and 30 s for the service to react."""


@dataclass(frozen=True)
class Job:
    """As the service has it."""

    id: str
    is_live: bool
    """Whether it runs, or may still start."""
    is_cancelled: bool
    succeeded: bool
    is_trained: bool
    """Whether a trainer came to the end of its work, whatever the service made of that."""
    is_listed: bool = True


class World:
    """One schedule's part of a service. Besides what is here, each has these:

    `training(**arguments)` makes the operator. `jobs()` gives every `Job` that there has been.
    `trainers()` gives those that run and have not been told to stop, for `finish(trainer, code)`
    and `preempt(trainer)`. `now()` is the clock, and `skip(seconds)` moves it.
    """

    referee = Referee

    def __init__(self, schedule):
        self.run_id = f"manual__{uuid.uuid4()}"
        self.traits = schedule.traits
        self.has_launcher = "launcher" in self.traits

    def prepare(self):
        """Run the tasks that come before the training."""

    def settle(self):
        """Let the service catch up with what it has been told."""

    def preemptible(self):
        return self.trainers()

    def sleep(self, seconds):
        self.skip(seconds)

    def outlast_the_limit(self):
        self.skip(LONGEST_LIFE)

    def check_history(self):
        """Hold whatever only this service can show."""


def launcher_report(plan, job_id, code):
    """What the launcher says when its command exits, for a world that runs no processes."""
    return Report(
        plan["job"],
        plan["generation"],
        succeeded=code == 0,
        reason={0: None, 143: "preempted"}.get(code, "exit_code"),
        exit_code=code,
        metrics={"job": job_id},
    ).to_json()
