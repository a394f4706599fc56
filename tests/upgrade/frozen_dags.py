"""Renders and runs the DAGs of `dags/`, with either release.

They were written against the first release, and `frozen/` holds what that release made of them.
Change neither to make a test pass.
"""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).parent
# Within 100 bytes of what the release took, since two builds of zlib may differ by a few.
LARGEST_CODE = {"kubernetes": 921_700, "azure_batch": 261_900}

# A dry run would otherwise make these up, from the time of day.
_OUTPUTS = {
    "on_this_machine": {
        "wait": {"version": 1, "output_uri": "/srv/ml/first"},
        "settings": [{"SEE_SCORE": 0.25}, {"SEE_SCORE": 0.5}],
    }
}
_STEADY_KEYS = (
    "version",
    "state",
    "exit_code",
    "metrics",
    "attempts",
    "map_index",
    "env",
    "labels",
)


def lay_out(folder):
    """Copy the DAGs, with the code that is too large for a repository."""
    shutil.copytree(HERE / "dags", folder, ignore=shutil.ignore_patterns("__pycache__"))
    for backend, size in LARGEST_CODE.items():
        (code := folder / "bulk" / backend).mkdir(parents=True)
        (code / "noise").write_bytes(hashlib.shake_128(b"noise").digest(size))
    return folder


def frozen_file(dag_id):
    return HERE / "frozen" / f"{dag_id}.json"


def frozen(dag_id):
    return json.loads(frozen_file(dag_id).read_text())


def render(mltrain, folder, dag_id, instance):
    """Give the requests of a task instance, which is written `task` or `task[index]`."""
    task_id, _, index = instance.removesuffix("]").partition("[")
    words = ["render", str(folder / f"{dag_id}.py"), task_id, "--map-index", index or "0"]
    for name, value in _OUTPUTS.get(dag_id, {}).items():
        words += ["--xcom", f"{name}={json.dumps(value)}"]
    return json.loads(mltrain(*words))


def label(requests, name):
    """Each backend keeps our labels in a place of its own, and Batch keeps them inside a string."""
    found = re.search(rf'mltrain-{name}\\?": ?\\?"([\w-]+)', json.dumps(requests))
    return found and found[1]


def name_and_digest(requests):
    return f"{label(requests, 'key')}-{label(requests, 'sequence')} {label(requests, 'digest')}"


def run(new_airflow, folder, dag_id, service, env=None):
    """Run a DAG under Airflow itself, and give what does not differ from one run to the next."""
    beside = [each for each in folder.iterdir() if each.is_dir()]
    airflow, place = new_airflow([folder / f"{dag_id}.py", *beside], env), service.new_url()
    words = ["--conf", json.dumps({"place": place})]
    output = airflow.command("dags", "test", dag_id, *words, check=False).stdout
    print(output)  # For a test that fails.
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database:
        query = (
            "select t.task_id, t.map_index, state, cast(value as text) from task_instance t "
            "left join xcom x "
            "on x.task_id = t.task_id and x.map_index = t.map_index and key = 'return_value'"
        )
        tasks = {
            task_id if index < 0 else f"{task_id}[{index}]": {
                "state": state,
                "returned": _steady(json.loads(value or "null"), service, place),
            }
            for task_id, index, state, value in database.execute(query)
        }
    return {"tasks": tasks, "printed": sorted(set(re.findall(r"saw<(.*)>", output)))}


def _steady(value, service, place):
    if isinstance(value, str):
        return value.replace(place, "PLACE")
    if not isinstance(value, dict):
        return value
    if "output_uri" not in value or "kind" in value:
        return sorted(value.keys() & {"kind", "version", "node_seconds", "cost"})
    steady = {key: value[key] for key in _STEADY_KEYS}
    if url := value["output_uri"]:
        steady["output"] = {name: text.decode() for name, text in service.files(url).items()}
        shown = re.sub(r"^.*/mltrain/runs/", "LOCAL_ROOT/", url.replace(place, "PLACE"))
        steady["output_uri"] = re.sub(r"[^/]+/[\d-]{26,}/", "KEY/GENERATION/", shown)
    return steady
