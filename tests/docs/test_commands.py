"""The manual's shell lines are executed, but for those of other tools."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid

import pytest

from airflow_mltrain import ScaleToZero
from airflow_mltrain.testing import run
from tests.clean.conftest import Site, days_later
from tests.cli.conftest import mltrain  # noqa: F401
from tests.cli.rigs import is_live, provision, start_on
from tests.cli.test_doctor_run import OF_A_JOB, Terminal
from tests.cli.test_shell import said
from tests.docs.pages import PAGES, blocks, file_name
from tests.staging.trees import Prefix
from tests.standins.azure_batch.account import Timing
from tests.support import digits
from tests.support.nvidia import put_nvidia_smi
from tests.support.servers import REPOSITORY
from tests.support.tasks import TaskInstance

OTHER_TOOLS = {".ci/run", "aws", "docker", "gcloud", "kubectl", "make", "pip", "pytest"}
# These only prepare for another tool's command. test_examples.py runs the last.
PREPARATIONS = ("echo 'airflow-mltrain[", "export AIRFLOW_CONN_MY_", "export MLTRAIN_LIVE_")
PREPARATIONS += ("printf '1,2",)
BATCH = "azure_batch_default"
HOUR = 3600
waits_for_s3 = pytest.mark.slow  # A new SeaweedFS takes 15 seconds over its first write.


def lines_of(block):
    """Give one line for each command, with no comment. A quote may span lines."""
    found = re.findall(r"""#.*|((?:'[^']*'|"[^"]*"|[^\n#])+)""", block.replace("\\\n", ""))
    return [" ".join(line.split()) for line in found if line.strip()]


BLOCKS = [
    [(page.name, line) for line in lines_of(block)]
    for page in PAGES
    for language in ("sh", "bash", "shell", "console")
    for block in blocks(page, language)
]
LINES = [each for block in BLOCKS for each in block]
EXECUTED = set()


def each_line(page, pattern):
    """Run the test once for each `line` of the page that matches."""
    found = [line for name, line in LINES if name == page and re.match(pattern, line)]
    assert found, f"{page} has no line like {pattern!r}."
    EXECUTED.update((page, line) for line in found)
    return pytest.mark.parametrize("line", found)


def whole_block(page, start):
    """Give the test the `lines` of the block that has a line with this start."""
    (block,) = [it for it in BLOCKS if any(at == page and ln.startswith(start) for at, ln in it)]
    EXECUTED.update(block)
    return pytest.mark.parametrize("lines", [[line for _, line in block]], ids=[page])


def command_of(line):
    """Give the program's name and its arguments, without the variables before them."""
    program, *arguments = shlex.split(re.sub(r"^(\w+=\S+ )+", "", line))
    return program.removeprefix(".venv/bin/"), arguments


def uses_of(tool):
    return [command_of(line)[1] for _, line in LINES if command_of(line)[0] == tool]


class Reader:
    """Types lines, with its own values for the placeholders, and answers each question with yes."""

    def __init__(self, run, monkeypatch):
        self._run, self._monkeypatch, self.values = run, monkeypatch, {}

    def __call__(self, line, exits=0):
        for placeholder, value in self.values.items():
            line = re.sub(rf"\b{placeholder}\b", value, line)
        program, arguments = command_of(line)
        if program == "export":
            return self._monkeypatch.setenv(*arguments[0].split("="))
        assert program == "mltrain"
        self._monkeypatch.setattr("sys.stdin", Terminal("y\n"))
        return self._run("", *arguments, exits=exits)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the example DAGs, with the quick start's saved beside them."""
    folder = tmp_path / "checkout"
    shutil.copytree(REPOSITORY / "dags", folder / "dags")
    for block in filter(file_name, blocks(REPOSITORY / "docs/index.md")):
        (folder / file_name(block)).write_text(block)
    return folder


@pytest.fixture
def reader(mltrain, checkout, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(checkout)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("MLTRAIN_CONN_ID", raising=False)
    return Reader(mltrain, monkeypatch)


@pytest.fixture
def on_azure(reader, azure_batch, batch_storage, azurite):
    """Gives the container."""
    azure_batch.timing = Timing.instant()
    azurite.create_bucket(name := batch_storage.removeprefix("abfs://"))
    reader.values["abfs://[a-z]{3,63}"] = batch_storage  # Azure refuses any other length.
    return Prefix(azurite, name, "runs")


@pytest.fixture
def on_s3(reader, s3, monkeypatch):
    """Gives the bucket."""
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", json.dumps(s3.connection))
    reader.values["s3://ml"] = f"s3://{(name := s3.new_bucket())}"
    return Prefix(s3, name, "runs")


@pytest.fixture
def on_google(reader, vertex):
    reader.values |= {"gs://(ml|BUCKET)": vertex.bucket, "PROJECT": vertex.project}
    return vertex


@contextlib.contextmanager
def standard_input(file):
    """For the child processes of a command."""
    with open(os.dup(0)) as before, file.open() as given:
        os.dup2(given.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(before.fileno(), 0)


def passed(done):
    assert done.out.endswith("All checks passed.\n")
    return set(re.findall(r"^ok +(live logs|\S+)", done.out, re.M))


def test_each_shell_line_is_executed_or_is_another_tools():
    left = [line for page, line in LINES if (page, line) not in EXECUTED]

    assert [
        line
        for line in left
        if "mltrain" in line.split()
        or not (command_of(line)[0] in OTHER_TOOLS or line.startswith(PREPARATIONS))
    ] == []


def test_each_make_target_exists():
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.M)

    named = {word for words in uses_of("make") for word in words if "=" not in word}

    assert {"demo"} <= named <= set(targets)


@pytest.mark.parametrize("tool", ["pytest", "kubectl"])
def test_each_path_that_a_tool_is_given_exists(tool):
    paths = [word for words in uses_of(tool) for word in words if "/" in word]

    assert paths
    assert [path for path in paths if not (REPOSITORY / path).exists()] == []


@pytest.mark.slow
@whole_block("index.md", "airflow dags test")
def test_the_quick_start_trains_a_model_as_written(lines, checkout, tmp_path):
    (checkout / ".venv").symlink_to(sys.prefix)
    (temporary := tmp_path / "tmp").mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}

    done = subprocess.run(
        ["bash", "-ec", "\n".join(lines)],
        cwd=checkout,
        env=env | {"HOME": str(tmp_path), "TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    assert done.returncode == 0, done.stdout[-8000:]
    (model,) = temporary.glob("*/mltrain/**/output/**/model.joblib")
    assert digits.score(model.read_bytes()) > 0.95
    assert str(model.parent) in done.stdout


@whole_block("command-line.md", "export MLTRAIN_CONN_ID")
def test_the_overview_checks_an_account_follows_a_job_and_frees_its_node(
    lines, reader, on_azure, azure_batch
):
    doctor, render, export, listing, show, logs, resize, reap, clean = lines
    assert passed(reader(doctor)) >= {"credentials", "permissions", "quota", "storage"}
    assert "train.py" in json.dumps(reader(render).json)
    lease = provision(BATCH, name="gpu", storage=on_azure.url)
    job = start_on(lease, "print('an epoch')").job
    reader.values["JOB"] = job.identity.name

    reader(export)
    assert job.identity.name in reader(listing).out
    assert job.identity.name in reader(show).out
    assert "an epoch" in reader(logs).out.splitlines()
    run(ScaleToZero(task_id="down", compute=lease))
    reader("mltrain pools resize gpu --nodes 1 --for 1h")
    azure_batch.advance(600)
    assert azure_batch.billing_nodes
    reader(resize)
    assert not azure_batch.billing_nodes
    assert "Nothing" in reader(reap).err
    assert "Nothing is that old" in reader(clean).err


@each_line("index.md", "mltrain render")
def test_the_quick_start_renders_with_no_connection(line, reader):
    assert "scikit-learn" in json.dumps(reader(line).json)


@each_line("command-line.md", "mltrain render .*--conf")
def test_conf_reaches_the_rendered_job(line, reader):
    epochs = json.loads(command_of(line)[1][-1])["epochs"]

    assert re.search(rf"EPOCHS\W+(value\W+)?{epochs}\b", reader(line).out)


class TestDoctor:
    OF_A_CLOUD = frozenset({"connection", "credentials", "permissions", "quota", "storage"})

    @waits_for_s3
    @each_line("index.md", "mltrain doctor")
    def test_a_cluster_and_its_bucket_pass(self, line, reader, kubernetes, on_s3):
        assert passed(reader(line)) >= self.OF_A_CLOUD
        assert on_s3.read() == {}

    @each_line("managed-airflow.md", "mltrain doctor")
    def test_an_eks_cluster_is_found_by_its_name(self, line, reader, managed_cluster):
        eks = managed_cluster("eks").service
        eks.description["name"] = "training"

        assert passed(reader(line)) >= {"credentials", "permissions"}
        assert eks.look_ups

    @each_line("vertex.md", "mltrain doctor")
    def test_a_google_project_and_its_bucket_pass(self, line, reader, on_google):
        assert passed(reader(line)) >= self.OF_A_CLOUD
        assert on_google.jobs.all == []

    @each_line("command-line.md", "mltrain doctor dags/")
    def test_each_target_is_checked_in_its_own_region(self, line, reader, on_google):
        out = reader(line, exits=1).out  # The stand-in has quota only in us-central1.

        assert re.findall(r"^targets\[(\d)\] \(Vertex AI", out, re.M) == ["0", "1", "2"]
        failed = re.findall(r"^FAIL +(\w+) .* (\S+)\.$", out, re.M)
        assert failed == [("quota", "europe-west4"), ("quota", "us-east1")]
        assert "2 of " in out.splitlines()[-1]


@pytest.mark.slow
class TestDoctorRun:
    @each_line("command-line.md", "mltrain doctor --run --conn-id azure")
    def test_a_job_runs_on_a_batch_gpu(self, line, reader, on_azure, azure_batch, tmp_path):
        put_nvidia_smi(tmp_path / "bin", gpus=1)
        azure_batch.agent.path.append(tmp_path / "bin")

        assert passed(reader(line)) >= {*OF_A_JOB, "GPU"}
        azure_batch.advance(1)
        assert (azure_batch.pools, on_azure.read()) == ({}, {})

    @each_line("command-line.md", "mltrain doctor --run --conn-id kubernetes")
    def test_a_job_runs_in_a_restricted_namespace(
        self, line, reader, kubernetes, on_s3, monkeypatch
    ):
        api = kubernetes.add_namespace(name := f"manual-{uuid.uuid4().hex[:8]}", "restricted")
        api.create({"kind": "ServiceAccount", "metadata": {"name": "trainer"}})
        kubernetes.connect(monkeypatch, token=kubernetes.token_for(name), namespace=name)

        assert passed(reader(line)) >= set(OF_A_JOB)
        assert on_s3.read() == {}

    @each_line("command-line.md", "mltrain doctor --run --conn-id google")
    def test_a_job_on_vertex_reads_the_secret(self, line, reader, on_google):
        on_google.secrets.add("hf-token", "a dummy of the manual")

        done = reader(line)

        assert passed(done) >= set(OF_A_JOB)
        assert "a dummy of the manual" not in done.out + done.err


@whole_block("command-line.md", "mltrain pools create")
def test_a_pool_is_made_held_reached_freed_and_deleted(lines, azure_batch, reader, tmp_path):
    create, hold, nodes, free, delete = lines
    reader(f"export MLTRAIN_CONN_ID={BATCH}")  # As the top of the page does.

    reader(create)
    key = (tmp_path / ".ssh/id_ed25519.pub").read_text().split()[1]
    assert key in azure_batch.pool("gpu").body["startTask"]["commandLine"]
    reader(hold)
    azure_batch.advance(7 * HOUR)
    assert len(re.findall(r"ssh -p \d+ mltrain@", reader(nodes).out)) == 2
    reader(free)
    assert not azure_batch.billing_nodes
    reader(delete)
    azure_batch.advance(600)
    assert not azure_batch.pools


@whole_block("debugging.md", "mltrain jobs shell")
def test_a_held_job_is_entered_and_then_ended(lines, reader, local_root, tmp_path):
    shell, cancel = lines
    handle = start_on("laptop", "exit(3)", conn_id="local", keep_on_failure="1h")
    said(handle, "is held until")
    reader.values |= {"JOB": handle.job.id, "ID": "local"}
    (typed := tmp_path / "typed").write_text('echo "rank $MLTRAIN_NODE_RANK"\n')

    with standard_input(typed):
        assert "rank 0" in reader(shell).out
    assert is_live(handle)
    reader(cancel)
    assert not is_live(handle)


class TestClean:
    @pytest.fixture
    def files(self, local_root, tmp_path):
        """What two runs of a task have stored."""
        site = Site(tmp_path)
        for day in (1, 2):
            site.train(TaskInstance(day=day))
        return site.storage.read()

    @staticmethod
    def count(files, ending):
        return sum(name.endswith(ending) for name in files)

    @waits_for_s3
    @each_line("command-line.md", "mltrain clean --storage s3:(?!.*--delete)")
    def test_without_delete_it_only_lists(self, line, reader, on_s3, files):
        on_s3.write(files)

        with days_later(31):
            assert re.search(r"logs .* found", reader(line).out)
        assert on_s3.read() == files

    @waits_for_s3
    @each_line("command-line.md", "mltrain clean --storage s3:.*--older-than 14d --delete")
    def test_old_logs_go_and_the_models_stay(self, line, reader, on_s3, files):
        on_s3.write(files)

        with days_later(13):
            assert "Nothing is that old" in reader(line).err
        with days_later(15):
            assert re.search(r"logs .* done", reader(line).out)
        assert on_s3.read().keys() < files.keys()
        assert self.count(on_s3.read(), "/model") == 2

    @each_line("command-line.md", "mltrain clean --storage abfs:.*--outputs")
    def test_an_old_model_and_an_ended_lease_go(self, line, reader, files, on_azure, azure_batch):
        on_azure.write(files)
        run(ScaleToZero(task_id="down", compute=provision(BATCH)))
        azure_batch.advance(31 * 24 * HOUR)

        assert re.search(r"lease .* done", reader(line).out)
        assert self.count(on_azure.read(), "/model") == 1
