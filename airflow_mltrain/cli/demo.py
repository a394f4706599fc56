"""`mltrain demo`: runs the five-step example through an Airflow of its own, and tells the story."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.lifecycle.waiting import persist
from airflow_mltrain.model.status import Pending

_STEPS = {
    "provision": "Provision a pool",
    "stage": "Stage the data",
    "train": "Submit the training",
    "wait": "Wait for it",
    "scale_down": "Scale to zero",
}
_TASK_START = re.compile(r"\[DAG TEST\] starting task_id=(\w+)")
_PROGRESS = re.compile(r"\b(epoch (1|\d*[05])/.*?accuracy [\d.]+|Installing the requirements)")
_PACKAGE = Path(__file__).parents[1]


def run(output: Path) -> int:
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        print(f"--output={output} cannot be made: {error.strerror}.", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory(prefix="mltrain-demo-") as folder:
        home = Path(folder)
        try:
            succeeded = _run_dag(home)
        finally:
            persist(lambda: _stop_jobs(home / "mltrain"))
        if not succeeded:
            log = shutil.copy(home / "airflow.log", output / "airflow.log")
            lines = Path(log).read_text(errors="replace").splitlines()
            print(
                *lines[-30:],
                f"\nThe demo failed. Its whole log is in {log}",
                sep="\n",
                file=sys.stderr,
            )
            return 1
        report = Report.from_json(next(home.glob("storage/runs/*/*/result.json")).read_bytes())
        model = shutil.copy(Path(str(report.output_uri), "model.joblib"), output)
    print(f"\nAccuracy: {report.metrics['accuracy']:.3f}\nModel:    {Path(model).absolute()}")
    return 0


def _run_dag(home: Path) -> bool:
    _copy_example(home / "dags")
    # The user's own settings could point at their real database.
    env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    env.update(AIRFLOW_HOME=str(home), AIRFLOW__CORE__LOAD_EXAMPLES="False", PYTHONUNBUFFERED="1")
    conf = json.dumps({"storage": str(home / "storage")})
    print("Starting a temporary Airflow", flush=True)
    with (home / "airflow.log").open("w", encoding="utf-8") as log:
        for arguments in (["db", "migrate"], ["dags", "test", "train_digits", "--conf", conf]):
            with subprocess.Popen(
                [sys.executable, "-m", "airflow", *arguments],
                cwd=home,
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            ) as airflow:
                log.writelines(_narrated(airflow.stdout or ()))
            if airflow.returncode:
                return False
    return True


def _copy_example(folder: Path) -> None:
    # A wheel carries the example, and a checkout has it beside the package.
    source = next(filter(Path.exists, (_PACKAGE / "demo_dags", _PACKAGE.parent / "dags")))
    for name in ("trainers/digits", "data"):
        shutil.copytree(source / name, folder / name)
    shutil.copy(source / "train_digits.py", folder)
    (folder / ".airflowignore").write_text("trainers/\n")


def _narrated(lines: Iterable[str]) -> Iterable[str]:
    begun: set[str] = set()
    for line in lines:
        if (start := _TASK_START.search(line)) and start[1] not in begun:
            begun.add(start[1])
            print(f"[{len(begun)}/{len(_STEPS)}] {_STEPS[start[1]]}", flush=True)
        elif progress := _PROGRESS.search(line):
            print(f"      {progress[1].strip()}", flush=True)
        yield line


def _stop_jobs(root: Path) -> Pending | None:
    """A job outlives its Airflow, which after Ctrl-C is not what anyone wants."""
    backend = backends.for_jobs(LOCAL, LOCAL)
    for status in (live := backend.statuses({"root": str(root)})):
        backend.cancel(status.job)
    return Pending(after=0.2) if live else None
