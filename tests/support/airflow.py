"""A real Airflow on loopback: all four services, or `airflow dags test` for one quick run."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil

from tests.support.network import free_port, is_listening
from tests.support.servers import REPOSITORY, Server, eventually

PASSWORD = "not-a-secret"
USERS = {"admin": "admin", "viewer": "viewer"}
SERVICES = {
    "api-server": ["--workers", "1"],
    "scheduler": ["--skip-serve-logs"],
    "triggerer": ["--skip-serve-logs"],
    "dag-processor": [],
}
OBJECT_STORAGE_XCOMS = "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend"
ENDED = ("success", "failed", "skipped", "upstream_failed")


class Airflow:
    """`dags` are files and folders, which are copied into its DAG folder."""

    python = sys.executable

    def __init__(self, home, dags=(), env=None, database=None):
        self.home, self.port = Path(home), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.services = {}
        (self.home / "dags").mkdir(parents=True, exist_ok=True)
        for source in map(Path, dags):
            copy = shutil.copytree if source.is_dir() else shutil.copy
            copy(source, self.home / "dags" / source.name)
        shutil.copy(REPOSITORY / "dags/.airflowignore", self.home / "dags")
        passwords = self.home / "passwords.json"
        passwords.write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
        options = {
            "core": {
                "load_examples": False,
                "parallelism": 4,
                "dags_are_paused_at_creation": False,
                "execution_api_server_url": f"{self.url}/execution/",
                "fernet_key": "",
                "hostname_callable": "socket.gethostname",
                "simple_auth_manager_users": ",".join(f"{u}:{role}" for u, role in USERS.items()),
                "simple_auth_manager_passwords_file": passwords,
                "min_serialized_dag_update_interval": 0,
                "dagbag_import_timeout": 120,
                "dag_discovery_safe_mode": False,
            },
            "database": {"sql_alchemy_conn": database or f"sqlite:///{self.home}/airflow.db"},
            "api": {"host": "127.0.0.1", "port": self.port, "base_url": self.url},
            "api_auth": {"jwt_secret": "0" * 64},
            "scheduler": {"scheduler_idle_sleep_time": 0.5, "use_job_schedule": False},
            "dag_processor": {"min_file_process_interval": 3600, "parsing_processes": 1},
            "workers": {"min_heartbeat_interval": 2, "execution_api_timeout": 60},
        }
        self.env = {
            "AIRFLOW_HOME": str(self.home),
            "PATH": os.pathsep.join([str(Path(self.python).parent), os.environ["PATH"]]),
        }
        self.configure(**options)
        self.env.update(env or {})

    def configure(self, **sections):
        for section, values in sections.items():
            for name, value in values.items():
                self.env[f"AIRFLOW__{section}__{name}".upper()] = str(value)

    def command(self, *arguments, check=True):
        done = subprocess.run(
            [self.python, "-m", "airflow", *arguments],
            env={**os.environ, **self.env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert not (check and done.returncode), done.stdout[-8000:]
        return done

    def start(self):
        self.start_services(*SERVICES)
        self.services["api-server"].wait_until(lambda: is_listening(self.port), timeout=240)
        self.api = self.client("admin")
        return self

    def start_services(self, *names):
        for name in names:
            self.services[name] = self.launch(name)

    def launch(self, name):
        command = [self.python, "-m", "airflow", name, *SERVICES[name]]
        return Server(command, self.home / f"{name}.log", self.env)

    def stop(self):
        self.kill(*self.services)

    def kill(self, *names):
        """Kill these services and all below them. Tasks and triggers are in groups of their own."""
        for service in [self.services.pop(name) for name in names]:
            family = descendants(service)
            service.stop(grace=0)
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def read_logs(self, folder):
        """Give the text of each log below this folder of the log folder."""
        return [file.read_text() for file in (self.home / "logs" / folder).rglob("attempt=*")]

    def is_writing_logs(self, folder):
        """A worker reports the end, then writes its links and last lines, then closes the log."""
        logs, scheduler = (self.home / "logs" / folder).resolve(), self.services.get("scheduler")
        for process in descendants(scheduler) if scheduler else ():
            with contextlib.suppress(psutil.Error):
                if any(logs in Path(file.path).parents for file in process.open_files()):
                    return True
        return False

    def client(self, user):
        client = httpx.Client(base_url=self.url, timeout=120)
        reply = client.post("/auth/token", json={"username": user, "password": PASSWORD})
        client.headers["Authorization"] = f"Bearer {reply.json()['access_token']}"
        return client

    def call(self, method, path, **options):
        # Airflow turns a call down, and changes nothing, while a task has its SQLite locked.
        for _ in range(4):
            reply = self.api.request(method, f"/api/v2/{path}", **options)
            if not reply.is_server_error:
                break
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def wait_for_dag(self, dag_id):
        def is_parsed():
            assert self.call("GET", "importErrors")["import_errors"] == []
            return self.api.get(f"/api/v2/dags/{dag_id}").is_success

        eventually(is_parsed, 240, 0.5, f"{dag_id} to be parsed")

    def trigger(self, dag_id, run_id=None, **conf):
        self.wait_for_dag(dag_id)
        run_id = run_id or f"test-{uuid.uuid4().hex[:8]}"
        body = {"dag_run_id": run_id, "logical_date": None, "conf": conf}
        self.call("POST", f"dags/{dag_id}/dagRuns", json=body)
        return DagRun(self, dag_id, run_id)


class DagRun:
    def __init__(self, airflow, dag_id, run_id):
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.path = f"dags/{dag_id}/dagRuns/{quote(run_id)}"
        self.log_folder = f"dag_id={dag_id}/run_id={run_id}"

    def wait(self, timeout=300):
        def ended():
            state = self.airflow.call("GET", self.path)["state"]
            return state in ENDED and not self.airflow.is_writing_logs(self.log_folder) and state

        return eventually(ended, timeout, 0.5, f"{self.path} to end")

    def task(self, task_id, map_index=-1):
        index = f"/{map_index}" if map_index >= 0 else ""
        return self.airflow.call("GET", f"{self.path}/taskInstances/{task_id}{index}")

    def wait_for_task(self, task_id, *states, timeout=300):
        def reached():
            task = self.task(task_id)
            if task["state"] in ENDED and self.airflow.is_writing_logs(self.logs_of(task_id)):
                return None
            return task["state"] in (states or ENDED) and task

        return eventually(reached, timeout, 0.3, f"{task_id} to be {states or 'over'}")

    def xcom(self, task_id, key="return_value", map_index=-1):
        path = f"/api/v2/{self.path}/taskInstances/{task_id}/xcomEntries/{key}"
        reply = self.airflow.api.get(path, params={"map_index": map_index})
        return reply.json()["value"] if reply.is_success else None

    def logs_of(self, task_id):
        return f"{self.log_folder}/task_id={task_id}"

    def log(self, task_id):
        """Give the messages of every try, the triggerer's too, in the order of their times."""
        records = [
            json.loads(line)
            for text in self.airflow.read_logs(self.logs_of(task_id))
            for line in text.split("\n")[:-1]
        ]
        return [
            text
            for record in sorted(records, key=lambda record: record.get("timestamp", ""))
            for text in (record["event"], *(e["exc_value"] for e in record.get("error_detail", ())))
        ]

    def wait_for_log(self, task_id, text, timeout=300):
        def is_logged():
            return any(text in line for line in self.log(task_id))

        eventually(is_logged, timeout, 0.2, f"{text!r} in the log of {task_id}")

    def clear(self, *task_ids, **more):
        body = {"dry_run": False, "only_failed": False, "dag_run_id": self.run_id, **more}
        path = f"dags/{self.dag_id}/clearTaskInstances"
        self.airflow.call("POST", path, json={**body, "task_ids": task_ids})

    def mark(self, task_id, state):
        path = f"{self.path}/taskInstances/{task_id}"
        self.airflow.call("PATCH", path, json={"new_state": state})


def descendants(service):
    with contextlib.suppress(psutil.Error):
        if service.process.poll() is None:
            return psutil.Process(service.process.pid).children(recursive=True)
    return []


def examples(*names):
    """Give these example DAGs, with the trainers and the data that they use."""
    return [REPOSITORY / "dags" / name for name in (*names, "trainers", "data")]
