"""The places that a task names mean the same whichever target runs it."""

import json
from pathlib import Path

import pytest
from obstore import get

from airflow_mltrain import Input, PreviousOutput, Train, TrainingFailed, backends
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.lifecycle.failover import carrying
from airflow_mltrain.lifecycle.failover.gate import Gate
from airflow_mltrain.lifecycle.failover.ledger import Ledger
from airflow_mltrain.lifecycle.failover.sites import open_record, site_of
from airflow_mltrain.lifecycle.failover.turns import Standing, Turn
from airflow_mltrain.lifecycle.handle import JobHandle
from airflow_mltrain.model.errors import BadArgument, Reason, Refused
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import JobIdentity
from airflow_mltrain.model.status import Failure, JobRef
from airflow_mltrain.storage.staging.bucket import Bucket
from airflow_mltrain.targets import AzureBatch, Kubernetes, Local, Vertex
from airflow_mltrain.testing import render
from tests.standins.kubernetes.control_plane import kubeconfig
from tests.support.tasks import TaskInstance, is_final

IN_THE_CLOUD = {"image": "python:3.12", "storage": "gs://ml/runs", "command": ["python", "t.py"]}
BATCH = AzureBatch(machine="Standard_D2s_v3", storage="abfs://ml/runs")
ON_A_MOUNT = AzureBatch(compute="team", storage="/mnt/batch/tasks/fsmounts/runs")
ON_A_CLAIM = Kubernetes(storage="pvc://shared/runs", namespace="ml")
NOTHING_YET = Standing(began=0, waiting_since=0)
TRAINER = """
import os, pathlib, sys
saved = pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "count")
saved.write_text(count := str(int(saved.read_text() if saved.exists() else 0) + 1))
for name in ("a", "b", "c"):
    pathlib.Path(os.environ["MLTRAIN_OUTPUT_DIR"], name).write_text(count)
if sys.argv[1:]:
    import time; time.sleep(0.8); sys.exit(1)
"""


class Killed(BaseException):
    pass


def route(targets, **arguments):
    operator = Train(task_id="train", targets=targets, **IN_THE_CLOUD | arguments)
    context = TaskInstance().context(operator)
    return context["task"].route(context)


def gate_of(target, sequence):
    """That of a job which its service has never shown."""
    spec = target.spec
    identity = JobIdentity(spec.task.key, sequence, spec.generation, spec.digest)
    about = {"generation": spec.generation.label, "target_id": target.id, "target": target.name}
    turn = Turn(number=sequence, began=0, standing=NOTHING_YET, site=site_of(target), **about)
    return Gate(turn, JobHandle.of(Launch(spec, identity), JobRef({}, "", identity)))


def contents(server, url):
    bucket, _, folder = url.partition("://")[2].partition("/")
    client = server.client(bucket)
    names = [each["path"] for each in client.list(folder or None).collect()]
    return {it.removeprefix(f"{folder}/"): bytes(get(client, it).bytes()).decode() for it in names}


@pytest.fixture
def beside_a_cloud(local_root, s3, monkeypatch):
    """Makes a task that runs on this machine, though its places are in real buckets."""
    config = json.dumps(kubeconfig("http://127.0.0.1:1", {"token": "dummy-token"}))
    unused = {"conn_type": "kubernetes", "extra": {"kube_config": config}}
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", json.dumps(unused))
    own = {"storage": f"{s3.new_url()}/runs", "storage_conn_id": s3.conn_id, "image": "python"}

    def make(*words, **arguments):
        command, listed = ["python", "-c", TRAINER, *words], [Local(), Kubernetes()]
        given = {"env": {"MLTRAIN_CHECKPOINT_QUIET": "0.1"}, "poll_interval": 0.1, "retries": 1}
        return Train(task_id="train", command=command, targets=listed, **own | given | arguments)

    yield make
    backends.forget()


@pytest.mark.parametrize(
    ("targets", "data", "place"),
    [
        ([Kubernetes(), Vertex()], "s3://lake/data", r"targets\[1\] \(Vertex AI\)"),
        ([Vertex(), BATCH], Input("gs://lake/data", include="*.txt"), r"targets\[1\] \(Azure"),
        ([Local(), Vertex()], "gs://lake/data", r"targets\[0\] \(This machine\)"),
        ([Local(), Vertex()], Input("gs://lake/data", copy=False), r"targets\[0\] \(This machine"),
    ],
)
def test_an_input_that_a_target_cannot_read_is_refused_with_the_way_out(targets, data, place):
    with pytest.raises(BadArgument, match=rf"On {place}.*StageData.*target's inputs=\{{'data'"):
        route(targets, inputs={"data": data})


def test_a_targets_own_copy_of_an_input_is_taken_and_rendering_needs_no_network():
    listed = [Vertex(region="us-east1"), {**BATCH, "inputs": {"data": "abfs://lake/data"}}]
    places = {"output_uri": "s3://models/tonight", "checkpoint_uri": "gs://ml/checkpoints"}
    operator = Train(
        task_id="t", targets=listed, inputs={"data": "gs://lake/data"}, **IN_THE_CLOUD, **places
    )

    vertex, batch = map(json.dumps, render(operator).values())

    assert ("gs://ml/checkpoints" in vertex, "s3://" in vertex) == (True, False)
    assert ("abfs://lake/data" in batch, "gs://" in batch) == (True, False)


@pytest.mark.parametrize(
    ("targets", "arguments", "words"),
    [
        ([Kubernetes(), Vertex()], {"output_uri": "pvc://c/out"}, "Airflow cannot open it either"),
        ([Vertex()], {"checkpoint_uri": "/data/saves"}, "Airflow cannot open it either"),
        ([Vertex(), ON_A_MOUNT], {"output_uri": "gs://m/o"}, "a bucket as its"),
        ([Vertex(), BATCH], {"inputs": {"last": PreviousOutput()}}, "stores in abfs://ml/runs"),
        ([Vertex(), Local()], {"inputs": {"last": PreviousOutput()}}, "task's own storage"),
        (
            [Kubernetes(), Vertex()],
            {"inputs": {"last": PreviousOutput()}, "output_uri": "s3://models/tonight"},
            "may be in output_uri",
        ),
    ],
)
def test_a_place_that_would_be_wrong_on_one_target_is_refused(targets, arguments, words):
    with pytest.raises(BadArgument, match=rf"On targets\[{len(targets) - 1}\].*{words}"):
        route(targets, **arguments)


def test_the_tasks_connection_still_opens_its_own_cloud_for_a_target_that_stores_in_another():
    places = {"inputs": {"data": "s3://lake/data"}, "output_uri": "s3://models/tonight"}
    own = {"storage": "s3://ml/runs", "storage_conn_id": "minio"}

    spec = route([Kubernetes(storage="gs://ml/runs")], **own, **places).first

    assert (spec.storage_conn_id, spec.own_conn_id("inputs['data']")) == (None, "minio")
    assert spec.output_uri is None


@pytest.mark.parametrize(
    ("targets", "arguments", "keeps", "is_said"),
    [
        ([Vertex(), BATCH], {}, True, False),
        ([Vertex(), BATCH], {"resume_mode": "never"}, False, False),
        ([ON_A_CLAIM, Vertex()], {}, False, True),
        ([Vertex(), ON_A_CLAIM], {}, False, True),
        ([ON_A_CLAIM, BATCH], {"checkpoint_uri": "s3://ml/saves"}, True, False),
        ([ON_A_CLAIM, {**ON_A_CLAIM, "gpus": 2}], {}, True, True),
        ([ON_A_CLAIM, {**ON_A_CLAIM, "namespace": "other"}], {}, False, True),
    ],
)
def test_work_counts_for_the_deadline_only_if_it_can_reach_the_last_target(
    monkeypatch, task_log, targets, arguments, keeps, is_said
):
    cluster = {"name": "c", "cluster": {"server": "https://127.0.0.1:9"}}
    context = {"name": "c", "context": {"cluster": "c", "user": "u"}}
    users = [{"name": "u", "user": {"token": "dummy"}}]
    config = {"clusters": [cluster], "contexts": [context], "users": users, "current-context": "c"}
    connection = {"conn_type": "kubernetes", "extra": {"kube_config": json.dumps(config)}}
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", json.dumps(connection))
    made = route(targets, **arguments)

    carrying.say_what_stays_behind(made)

    assert carrying.keeps_work(made, made.targets[0]) == keeps
    assert any("Airflow cannot open pvc://shared/runs" in line for line in task_log) == is_said


@pytest.mark.parametrize("name", ["s3", "azurite", "vertex"])
def test_the_record_and_the_gate_open_with_a_connection_that_only_a_target_names(
    request, monkeypatch, name
):
    server = request.getfixturevalue(name)
    if name == "vertex":
        monkeypatch.setenv("AIRFLOW_CONN_OWN", json.dumps(server.connection()))
        monkeypatch.delenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT")
        storage, target = server.bucket, Vertex(conn_id="own", region="us-east1")
    else:
        storage = "abfs://never-made" if name == "azurite" else server.new_url()
        target = Kubernetes(storage_conn_id=server.conn_id)
    made = route([Local(), target], storage=f"{storage}/runs")

    store = open_record(made)
    Ledger(lambda: store, 5).require_conditional_put()

    assert [store.create("turn", it) for it in (b"1", b"2")] == [True, False]
    assert (store.read("turn"), store.read("other")) == (b"1", None)
    training, waiting = (gate_of(made.targets[1], sequence) for sequence in (1, 2))
    store.write(
        paths.gate(made.first.generation.token, f"{made.first.task.key}-1", "entered"), b"1"
    )
    why = Failure(Reason.UNREACHABLE, "It does not answer.")
    assert [(it.shuts_out(why), it.reason()) for it in (training, waiting)] == [
        (False, None),
        (True, why),
    ]


def test_a_server_that_ignores_the_condition_is_refused(gcs):
    """SeaweedFS does not know Google's header for it."""
    made = route([Local(), Kubernetes()], storage=gcs.new_url(), storage_conn_id=gcs.conn_id)

    with pytest.raises(BadArgument, match="cannot write a file only if it is absent"):
        Ledger(lambda: open_record(made), 5).require_conditional_put()


def test_a_local_job_beside_a_cloud_leaves_its_output_in_the_real_bucket(beside_a_cloud, s3):
    result = TaskInstance().run(operator := beside_a_cloud())

    assert result["output_uri"].startswith(operator.storage)
    assert contents(s3, result["output_uri"]) == dict.fromkeys("abc", "1")
    [entry] = contents(s3, f"{operator.storage}/mltrain-successes").values()
    assert json.loads(entry)["output_uri"] == result["output_uri"]


def test_a_retry_finishes_a_cut_copy_of_the_output_and_does_not_train_again(
    beside_a_cloud, azurite, monkeypatch, task_log
):
    monkeypatch.setenv("AIRFLOW_CONN_WASB_DEFAULT", json.dumps(azurite.connection))
    client = azurite.client(container := azurite.new_bucket())
    for name in ("a", "notes"):
        client.put(f"out/{name}", b"old")
    instance, operator = TaskInstance(), beside_a_cloud(output_uri=f"abfs://{container}/out")
    write = Bucket.write

    def die_at_the_last_file(self, name, *rest):
        if name == "c":
            raise Killed
        return write(self, name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "write", die_at_the_last_file)
        with pytest.raises(Killed):
            instance.run(operator)
    assert any(it.startswith(".mltrain-uploading") for it in contents(azurite, operator.output_uri))
    result = instance.run(operator)

    assert (result["output_uri"], result["attempts"]) == (operator.output_uri, 1)
    assert contents(azurite, operator.output_uri) == {**dict.fromkeys("abc", "1"), "notes": "old"}
    assert any("1 file(s) that this training did not write" in line for line in task_log)


def test_an_output_that_cannot_be_copied_fails_the_try_and_says_where_it_is(
    beside_a_cloud, s3, monkeypatch
):
    def refuse(*_):
        raise Refused("Access was refused.")

    monkeypatch.setattr(Bucket, "check_fits", refuse)

    with pytest.raises(TrainingFailed, match=r"output is in /.*\n.*A retry copies") as failure:
        TaskInstance().run(beside_a_cloud(output_uri=s3.new_url()))

    assert not is_final(failure.value)


def test_a_worker_from_before_a_clear_leaves_output_uri_alone(local_root, s3):
    own = {"storage": s3.new_url(), "storage_conn_id": s3.conn_id}
    made = route([Local(), Kubernetes()], output_uri=f"{own['storage']}/out", **own)
    site = site_of(made.targets[0])
    (output := Path(site.record, paths.output(made.first.generation.token))).mkdir(parents=True)
    (output / "model").write_text("old")

    with pytest.raises(Refused, match="was cleared"):
        carrying.deliver(made, site, {"output_uri": str(output)}, lambda: False)

    assert contents(s3, own["storage"]) == {}


def test_an_output_uri_that_cannot_be_written_is_found_before_the_training(local_root, s3):
    own = {"storage": s3.new_url(), "storage_conn_id": s3.conn_id}
    place = f"{own['storage']}/a{'/long' * 300}"
    made = route([Local(), Kubernetes()], output_uri=place, **own)

    with pytest.raises(Refused, match="Cannot write s3://"):
        carrying.carry(made, NOTHING_YET, made.targets[0], lambda: True)


def test_each_run_goes_on_from_a_checkpoint_uri_that_its_target_cannot_reach(beside_a_cloud, s3):
    s3.client(bucket := s3.new_bucket()).put("saves/count", b"10")
    place = {"checkpoint_uri": f"s3://{bucket}/saves"}

    with pytest.raises(TrainingFailed, match="exit_code"):
        TaskInstance().run(beside_a_cloud("fail", **place))
    counts = [
        contents(s3, TaskInstance().run(beside_a_cloud(**place))["output_uri"])["a"]
        for _ in range(2)
    ]

    assert counts == ["12", "13"]
