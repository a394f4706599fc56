"""Where everything lies in a task's folder in storage. Stored work depends on these names."""

CHECKPOINTS = "checkpoints"
JOBS = "jobs.json"
"""Every job of the task, over retries and clears. Airflow writes it."""
ACTIVITY = "activity.json"
"""What those jobs did on their nodes, as far as now. The live job's launcher writes it."""
TURNS = "turns"
TURNS_PROBE = f"{TURNS}/probe"
TURNS_PROGRESS = f"{TURNS}/progress.json"

# These lie beside the tasks' folders.
SUCCESSES = "mltrain-successes"
SWEEPS = "mltrain-sweeps"
CACHE = "mltrain-cache"
LATEST_IN_CACHE = "latest.json"


def result(generation: str, instance: str = "") -> str:
    """A generation's latest report, or that of one of two duplicate jobs. It is written last."""
    return f"{generation}/result-{instance}.json" if instance else f"{generation}/result.json"


def metrics(generation: str, instance: str = "") -> str:
    """Every line of metrics, from all starts of a generation. It is written as a start ends."""
    return f"{generation}/metrics-{instance}.jsonl" if instance else f"{generation}/metrics.jsonl"


def metric_chunks(generation: str) -> str:
    """The same while a job runs, in pieces that are written once."""
    return f"{generation}/metric-chunks"


def output(generation: str) -> str:
    return f"{generation}/output"


def failed_output(generation: str) -> str:
    """Each start that failed has a folder in there, with what it left of its output."""
    return f"{generation}/failed"


def task_note(generation: str) -> str:
    """Whose task this is, and which places its user named. Airflow writes it."""
    return f"{generation}/task.json"


def previous(generation: str) -> str:
    """Which earlier success `PreviousOutput` means, so that every retry goes on from the same."""
    return f"{generation}/previous.json"


def successes(series: str) -> str:
    """Beside the tasks' folders: the index of one task's, or one item's, successes in all runs."""
    return f"{SUCCESSES}/{series}"


def cache(series: str) -> str:
    """Beside that index: an entry for each key, `KEY.json`, and a copy of the latest."""
    return f"{CACHE}/{series}"


def work(generation: str) -> str:
    """What a task with `cache` set out to train."""
    return f"{generation}/work.json"


def hit(generation: str) -> str:
    """Names the earlier output that the task gave out, in place of training."""
    return f"{generation}/hit.json"


def sweep(key: str) -> str:
    """Beside the trials' folders: what `early_stop` has decided for one mapped task in one run."""
    return f"{SWEEPS}/{key}"


def starts(generation: str) -> str:
    return f"{generation}/starts"


def gate(generation: str, job: str, name: str) -> str:
    """`entered` is there while a start of the job runs. Once `closed` is, no start begins."""
    return f"{generation}/gates/{job}/{name}"


def turn(number: int, part: str = "") -> str:
    """What `Train` set out to do on one target, or a `part` that tells how that went."""
    return f"{TURNS}/{number:06d}{'.' if part else ''}{part}.json"


def away(generation: str, attempts: int) -> str:
    """Since when the storage with the work of so many attempts cannot be read."""
    return f"{TURNS}/away-{generation}-{attempts}"


def checkpoints_for(place: str) -> str:
    """Plays a `checkpoint_uri` that the nodes cannot reach, whose hash is `place`."""
    return f"checkpoints-for-{place}"


def finishers(job: str) -> str:
    return f"{job}/finishers"


def logs(job: str) -> str:
    """A job's log, in pieces whose names sort in the order to read them."""
    return f"{job}/logs"


def log_prefix(instance: str, start: int, rank: int) -> str:
    """A piece is named `PREFIX-NUMBER.log`."""
    return f"{instance}{'-' if instance else ''}{start:04d}-{rank:04d}"


def rank_of_log(piece: str) -> int:
    return int(piece.split("-")[-2])


def code(digest: str) -> str:
    """Code that is too large to travel with its job."""
    return f"code/{digest}.zip"


def upload(digest: str, name: str, folder: str = "files") -> str:
    """Named by its content, so that a worker that loses a race overwrites nothing."""
    return f"{folder}/{digest}/{name}"


def of_the_service(job_or_generation: str, name: str) -> str:
    """What the service itself stores, such as its own copy of the log."""
    return f"{job_or_generation}/{name}"
