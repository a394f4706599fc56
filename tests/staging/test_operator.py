import json
import subprocess
import sys

import pytest
from airflow.sdk import DAG

from airflow_mltrain.model.errors import TrainingFailed, Unavailable
from airflow_mltrain.operators.kubernetes import K8sTrainingJob
from airflow_mltrain.operators.staging import StageData
from airflow_mltrain.storage.staging.copier import Copier
from tests.staging.trees import TREE, Folder
from tests.support.tasks import TaskInstance, is_final


def run(dag_folder="/", map_index=-1, default_args=None, **arguments):
    with DAG("staging", default_args=default_args or {}) as dag:
        task = StageData(task_id="data", **arguments)
    dag.fileloc = f"{dag_folder}/dag.py"
    return TaskInstance(map_index=map_index).run(task)


def test_relative_paths_start_at_the_dag_file_in_every_version_of_a_bundle(disk, out):
    disk.write({"v1/data/a": b"1", "v1/data/b": b"2", "v2/data/a": b"1"})
    assert run(disk.path / "v1", source="data", destination=f"file://{out.url}") == out.url
    run(disk.path / "v2", source="data", destination=out.url)
    assert out.read() == {"a": b"1"}


def test_on_local_a_folder_plays_the_bucket(disk, out, local_root):
    local = {"conn_id": "local"}
    staged = run(source=disk.write(TREE).url, destination="abfs://ml/digits", default_args=local)
    assert staged == str(local_root / "buckets/azure/ml/digits")
    assert Folder(staged).read() == TREE
    run(source="abfs://ml/digits", destination=out.url, default_args=local)
    assert out.read() == TREE


@pytest.mark.parametrize("conn_id", ["local", "a_compute_connection_that_is_never_read"])
def test_a_bucket_with_its_own_connection_is_real(new_place, conn_id):
    source, destination = new_place("s3").write(TREE), new_place("azurite") / "out"
    returned = run(
        source=source.url,
        destination=destination.url,
        conn_id=conn_id,
        source_conn_id=source.conn_id,
        destination_conn_id=destination.conn_id,
        exclude="odd/",
    )
    assert returned == destination.url
    assert destination.read() == {n: c for n, c in TREE.items() if not n.startswith("odd/")}


def test_a_bucket_falls_back_on_the_default_connection_of_its_cloud(new_place, out, monkeypatch):
    source = new_place("s3").write(TREE)
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", json.dumps(source.server.connection))
    run(source=source.url, destination=out.url)
    assert out.read() == TREE


def test_a_signature_is_used_and_not_returned(disk, new_place, azurite, caplog):
    from azure.storage.blob import generate_container_sas

    destination = new_place("azurite") / "out"
    sas = generate_container_sas(
        azurite.account, destination.bucket, azurite.key, permission="rwdl", expiry="2099-01-01"
    )
    url = f"https://{azurite.account}.blob.core.windows.net/{destination.bucket}/{destination.path}"
    # The connection only says where the account is. Its key is wrong.
    with pytest.MonkeyPatch.context() as patch:
        located = {"conn_type": "wasb", "host": azurite.endpoint, "password": "d3Jvbmc="}
        patch.setenv("AIRFLOW_CONN_LOCATED", json.dumps(located))
        returned = run(
            source=disk.write(TREE).url, destination=f"{url}?{sas}", destination_conn_id="located"
        )
    assert (returned, destination.read()) == (url, TREE)
    assert "sig=" not in caplog.text


def test_a_signature_for_one_blob_is_enough_to_read_it(new_place, azurite, out):
    from azure.storage.blob import generate_blob_sas

    source = new_place("azurite").write(TREE) / "a.txt"
    allowed = {"account_key": azurite.key, "permission": "r", "expiry": "2099-01-01"}
    sas = generate_blob_sas(azurite.account, source.bucket, source.path, **allowed)
    run(source=f"{source.url}?{sas}", destination=out.url, source_conn_id=azurite.conn_id)
    assert out.path.read_bytes() == TREE["a.txt"]


@pytest.mark.usefixtures("local_root")
@pytest.mark.parametrize("part", ["", "a.txt"])
def test_a_training_refuses_an_input_until_its_stage_has_finished(disk, out, monkeypatch, part):
    def train():
        command = (
            'test -e "$MLTRAIN_INPUT_DATA" && ! ls -AR "$MLTRAIN_INPUT_DATA" | grep [.]mltrain'
        )
        job = K8sTrainingJob(
            task_id="t", conn_id="local", inputs={"data": out.url}, command=command
        )
        return TaskInstance().run(job)

    def fail(*_):
        raise Unavailable("The line is down.")

    ends = {"source": (disk.write(TREE) / part).url, "destination": out.url}
    run(**ends)
    disk.write({"a.txt": b"changed"})
    with monkeypatch.context() as patch:
        patch.setattr(Copier, "copy", fail)
        with pytest.raises(Unavailable):
            run(**ends)
    with pytest.raises(TrainingFailed, match="has not finished"):
        train()
    run(**ends)
    assert train()["state"] == "succeeded"


def test_a_slash_makes_the_destination_a_folder(disk, out):
    assert run(source=(disk.write(TREE) / "a.txt").url, destination=f"{out.url}/") == out.url
    assert out.read() == {"a.txt": b"alpha"}


def run_mapped(items, **arguments):
    """One run of a mapped stage."""
    with DAG("staging"):
        mapped = StageData.partial(task_id="data", **arguments).expand_kwargs(items)
    run_id = TaskInstance().run_id
    for index, item in enumerate(items):
        TaskInstance(run_id, index).run(mapped.unmap(item))


def test_mapped_stages_of_one_source_keep_each_others_files(disk, out):
    disk.write({"a": b"1", "b": b"2"})
    run_mapped([{"destination": out.url, "include": name} for name in "ab"], source=disk.url)
    assert out.read() == disk.read()


@pytest.mark.parametrize("end", ["", "{{ '' }}"], ids=["literal", "template"])
def test_mapped_stages_that_add_a_part_each_night_keep_the_earlier_parts(disk, out, end):
    disk.write({"a": b"1", "b": b"2"})
    for name in "ab":
        run_mapped([{"include": name}], source=disk.url, destination=out.url + end)
    assert out.read() == disk.read()


def test_a_mapped_stage_slides_its_window_as_one_that_is_not_mapped(disk, out):
    disk.write({f"{day}.csv": b"1" for day in range(6)})
    for first, stores in ((0, "ab"), (3, "b"), (1, "ba")):
        days = [f"{day}.csv" for day in (first, first + 1)]
        items = [{"destination": (out / store).url} for store in stores]
        run_mapped(items, source=disk.url, include=days)
        assert [sorted((out / store).read()) for store in stores] == [days] * len(stores)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": ""}, "source='' is not a path"),
        ({"source": "ftp://host/x"}, "unknown scheme"),
        ({"destination": "https://example.org/x?sig=secret"}, "'https://example.org/x' can only"),
        ({"include": 3}, "include=3 is not a pattern"),
        ({"exclude": [""]}, "is not a pattern"),
        ({"source_conn_id": 1}, "source_conn_id=1"),
    ],
)
def test_a_bad_literal_is_refused_when_the_dag_is_parsed(arguments, message):
    with pytest.raises(Exception, match=message):
        StageData(task_id="data", **{"source": "/a", "destination": "/b"} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": "/no/such/folder"}, "does not exist"),
        ({"source": None}, "source=None is needed"),
        ({"source": "pvc://claim/data"}, "only pods can reach"),
        ({"source": "s3://b/data", "source_conn_id": "absent"}, "names no Airflow connection"),
    ],
)
def test_what_no_retry_can_fix_fails_without_retries(out, arguments, message):
    with pytest.raises(Exception, match=message) as caught:
        run(destination=out.url, **arguments)
    assert is_final(caught.value)
    assert not out.path.parent.exists()


def test_rendering_needs_no_connection():
    task = StageData(task_id="data", source="s3://a/b", destination="gs://c/d", include="*.jpg")
    copy = {"source": "s3://a/b", "destination": "gs://c/d", "include": ["*.jpg"], "exclude": []}
    assert task.native_requests({}) == {"copy": copy}
    assert task.placeholder({}) == "gs://c/d"


def test_a_stage_between_folders_loads_no_transfer_library():
    code = (
        "import sys, airflow_mltrain.storage.staging.stage; "
        "print({'obstore', 'requests'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
