"""The cache on real storage servers, on the web, and on a Batch pool."""

import pytest

from airflow_mltrain import K8sTrainingJob, Train
from airflow_mltrain.lifecycle.cache import data
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.store import Store
from airflow_mltrain.targets import AzureBatch, Local
from tests.azure_batch.runs import Run
from tests.staging.test_web import serve
from tests.staging.trees import Folder
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance

from .conftest import COPIES, model


@pytest.fixture(params=["azurite", "s3", "gcs"])
def server(request):
    return request.getfixturevalue(request.param)


def look(url, conn_id=None):
    arguments = {"image": "i", "command": "true", "storage_conn_id": conn_id}
    context = TaskInstance().context(K8sTrainingJob(task_id="train", **arguments))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", "kubernetes://")
        return data.look(context["task"].job_spec(context), "data", parse_url("data", url))


def test_a_buckets_fingerprint_follows_its_files_and_a_change_that_is_undone_shows(server):
    store = Store(parse_url("url", url := server.new_url()), server.conn_id)

    def after(content):
        store.write("rows.csv", content)
        return look(url, server.conn_id)

    first = after(b"1")

    assert look(url, server.conn_id) == first
    assert after(b"2").fingerprint != first.fingerprint
    # S3 gives the same bytes the same ETag, and tells the time in seconds.
    eventually(lambda: after(b"1").writes != first.writes)


def test_a_claim_cannot_be_identified():
    with pytest.raises(Refused, match="Only the nodes can read pvc://claim/data"):
        look("pvc://claim/data")


def test_an_input_that_cannot_be_identified_is_a_miss_with_the_reason(nightly, lake):
    (lake / ".mltrain-staging").path.write_text("")

    context = nightly.begin().context(nightly.operator())

    assert context["task"]._from_the_cache(context) is None
    assert "inputs['data'] cannot be identified" in nightly.log
    assert "half staged" in nightly.log


def test_a_web_file_counts_by_its_content(nightly):
    with serve() as site:

        def run(body):
            site.body = body
            command = 'cp "$MLTRAIN_INPUT_DATA" "$MLTRAIN_OUTPUT_DIR/model"'
            result = nightly.run(command=command, inputs={"data": site.url})
            return result["cached"], model(result)

        assert list(map(run, (b"1", b"1", b"2"))) == [(False, "1"), (True, "1"), (False, "2")]

        # The node trusts the header, and trains on its copy of the earlier file.
        site.headers["ETag"] = "never changes"
        assert [run(b"3"), run(b"4")] == [(False, "3"), (False, "3")]
        assert "not cached. Its job found other files" in nightly.log


def test_code_at_a_url_counts_by_its_files(nightly, local_root):
    code = Folder(local_root / "buckets/s3/ml/code")

    def run(text):
        code.write({"train.sh": f"{COPIES}; {text}".encode()})
        return nightly.run(code="s3://ml/code", command="sh train.sh")["cached"]

    assert not run("true")
    assert nightly.run(code="s3://ml/code", command="sh train.sh")["cached"]
    assert not run("true; true")


def test_a_hit_starts_no_node_on_a_pool_that_may_be_empty(azure_batch, azurite, batch_storage):
    azurite.create_bucket(batch_storage.removeprefix("abfs://"))
    Store(parse_url("url", lake := f"{batch_storage}/lake"), None).write("a.csv", b"1")

    def night():
        run = Run(poll_interval=0.2).provision(machine="Standard_D2ds_v5", storage=batch_storage)
        result = run.train(command=COPIES, inputs={"data": lake}, cache=True)
        return result["cached"], run.scale_down()["node_seconds"] > 0

    assert [night(), night()] == [(False, True), (True, False)]


def test_train_hits_what_another_target_trained_and_takes_no_lease(
    azure_batch, azurite, batch_storage, local_root
):
    azurite.create_bucket(batch_storage.removeprefix("abfs://"))

    def night(*targets):
        arguments = {"storage": batch_storage, "cache": "1h", "poll_interval": 0.2}
        command = 'echo 1 > "$MLTRAIN_OUTPUT_DIR/model"'
        operator = Train(task_id="train", targets=list(targets), command=command, **arguments)
        return TaskInstance().run(operator)

    cloud = AzureBatch(machine="Standard_D2ds_v5")
    first, second = night(Local(), cloud), night(cloud)

    assert (second["cached"], second["output_uri"]) == (True, first["output_uri"])
    assert not azure_batch.pools
