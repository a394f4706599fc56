"""One DAG run, as Airflow's database tells of it and as its trainers do."""

from tests.chaos.dags.trainers import witness
from tests.support.airflow import ENDED
from tests.support.servers import eventually

CLOUDS = ("azure_batch", "kubernetes", "vertex")
BACKENDS = ("local", *CLOUDS)
BLOCKING = tuple(f"{backend}_blocking" for backend in BACKENDS)
DEFERRED = tuple(f"{backend}_deferred" for backend in BACKENDS)
TRAININGS = BLOCKING + DEFERRED
BARE = tuple(f"{backend}_bare" for backend in BACKENDS[:3])
ON_CLOUDS = tuple(task for task in TRAININGS if not task.startswith("local"))
WAITING = dict.fromkeys(BLOCKING, "running") | dict.fromkeys(DEFERRED, "deferred")

PATIENCE = 240


def each(value, tasks=TRAININGS):
    return dict.fromkeys(tasks, value)


class Run:
    def __init__(self, airflow, clouds, dag_id, **conf):
        self.airflow, self.clouds = airflow, clouds
        self.ledger = clouds.cluster.shared_folder("ledger")
        for task in (*TRAININGS, *BARE):
            (self.ledger / task).mkdir()
            (self.ledger / task).chmod(0o777)
        self.api = airflow.trigger(dag_id, ledger=str(self.ledger), **conf)

    def column(self, name, tasks=TRAININGS):
        query = f"select task_id, {name} from task_instance where run_id = %s"
        found = dict(self.airflow.database.sql(query, self.api.run_id))
        return {task: found[task] for task in tasks}

    def states(self, tasks=TRAININGS):
        return self.column("state", tasks)

    def state(self):
        query = "select state from dag_run where run_id = %s"
        return self.airflow.database.sql(query, self.api.run_id)[0][0]

    def events(self, tasks=TRAININGS):
        """Give what each task's trainers recorded, like "started stopped started finished"."""
        files = {task: self.ledger / task / "events" for task in tasks}
        return {
            task: " ".join(file.read_text().split()) if file.exists() else ""
            for task, file in files.items()
        }

    def running(self, tasks=TRAININGS):
        return {task: witness.running(self.ledger / task) for task in tasks}

    def logged(self, text, tasks=TRAININGS):
        return {task: sum(text in line for line in self.api.log(task)) for task in tasks}

    def let_go(self):
        (self.ledger / "go").touch()

    def mark(self, state):
        for task in TRAININGS:
            self.api.mark(task, state)

    def until(self, look, wanted):
        """Wait for `look()` to be `wanted`, and show the difference if it never is."""
        try:
            eventually(lambda: look() == wanted, PATIENCE, 0.5)
        except AssertionError:
            assert look() == wanted, (self.states(), self.events())

    def until_logged(self, text, tasks=TRAININGS, times=1):
        def seen():
            assert "failed" not in self.states(tasks).values(), self.states(tasks)
            return {task: count >= times for task, count in self.logged(text, tasks).items()}

        self.until(seen, each(True, tasks))

    def until_watched(self, events="started"):
        """Wait until every trainer runs, and a worker or a live trigger is following it."""

        def look():
            assert not set(self.states().values()) & set(ENDED), self.states()
            return self.events(), self.states()

        eventually(lambda: look() == (each(events), WAITING), PATIENCE, 0.5, "every trainer")
        self.until_triggers_run()

    def until_triggers_run(self, times=1):
        for task, trigger in self.column("trigger_id", DEFERRED).items():
            self.until_logged(f"(ID {trigger}) starting", [task], times)

    def until_ended(self):
        """Give the state of the run, once its workers have written their last."""
        self.until(lambda: self.state() in ENDED, True)
        return self.api.wait(PATIENCE)

    def until_nothing_is_live(self):
        self.until(self.running, each(0))
        self.until(self.clouds.live_jobs, 0)

    def succeeds(self, events="started finished"):
        """Let the trainers finish, and hold the run to the happy ending."""
        self.let_go()
        ending = self.until_ended()
        assert (self.states(), self.events()) == (each("success"), each(events))
        assert (ending, self.clouds.batch.billing_nodes) == ("success", 0)
        self.until_nothing_is_live()

    def abort(self):
        self.let_go()
        if self.state() not in ENDED:
            self.airflow.call("PATCH", self.api.path, json={"state": "failed"})
