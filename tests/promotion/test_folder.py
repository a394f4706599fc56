"""`PromoteModel(to=...)`."""

import json
import shutil
from pathlib import Path

import pytest
from airflow.sdk import DAG, Asset, task

from airflow_mltrain import K8sTrainingJob, PromoteModel, Train, WaitForTask, testing
from airflow_mltrain.model.errors import BadArgument, Refused
from tests.promotion.models import Skipped, files_of, promote
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance, is_final

SAVES = "import os, sys; open(os.environ['MLTRAIN_OUTPUT_DIR'] + '/model', 'w').write(sys.argv[1])"


def train(text, instance=None, **arguments):
    command = ["python", "-c", SAVES, text]
    it = Train(task_id="train", conn_id="local", command=command, poll_interval=0.1, **arguments)
    return (instance or TaskInstance()).run(it)


def test_only_a_better_model_becomes_current_and_a_worse_is_kept(place, trained):
    first, worse, better = trained(0.8), trained(0.7), trained(0.9, hyperparameters={"lr": 1})
    ids = [each["training_id"] for each in (first, worse, better)]
    to = {"metric": "accuracy", **place.arguments}

    promote(first, **to)
    with pytest.raises(Skipped, match=rf"{ids[1]} is kept.* is 0\.7, .*{ids[0]} is 0\.8\. Higher"):
        promote(worse, **to)
    returned = promote(better, instance := TaskInstance(), **to)

    assert returned == {
        "version": 1,
        "id": ids[2],
        "uri": f"{place.url}/versions/{ids[2]}",
        "previous": ids[0],
        "metrics": {"accuracy": 0.9},
        "mlflow_version": None,
    }
    current = place.current()
    assert current.items() >= {name: returned[name] for name in ("id", "uri", "metrics")}.items()
    assert (current["run_id"], current["hyperparameters"]) == (instance.run_id, {"lr": 1})
    assert {each: place.model(each) for each in place.versions()} == {i: files_of(i) for i in ids}


@pytest.mark.parametrize(
    ("old", "new", "arguments", "wins"),
    [
        (0.5, 0.5, {"metric": "accuracy"}, False),
        (0.5, 0.4, {"metric": "val_loss"}, True),
        (0.5, 0.6, {"metric": "val_loss"}, False),
        (0.5, 0.4, {"metric": "accuracy", "mode": " MIN "}, True),
        (0, 1, {"metric": "score", "mode": "max"}, True),
        (0.2, 0.3, {"metric": "accuracy", "min_improvement": "0.1"}, True),
        (0.5, 0.45, {"metric": "val_loss", "min_improvement": 0.1}, False),
        (0.9, 0.1, {"metric": "accuracy", "force": "True"}, True),
    ],
)
def test_the_comparison(old, new, arguments, wins, disk, trained):
    before, after = (trained(metrics={arguments["metric"]: each}) for each in (old, new))
    promote(before, to=disk.url, **arguments)

    if wins:
        promote(after, to=disk.url, **arguments)
    else:
        with pytest.raises(Skipped, match=f"{new}.*{old}"):
            promote(after, to=disk.url, **arguments)

    assert disk.current()["id"] == (after if wins else before)["training_id"]


def test_a_backfill_never_displaces_a_newer_model_even_one_from_the_cache(disk, trained):
    promote(model := trained(), day=2, to=disk.url)
    with pytest.raises(Skipped, match="current version already"):
        promote(model, day=5, to=disk.url)

    for day in (1, 3):
        with pytest.raises(Skipped, match="of a later run"):
            promote(trained(), day=day, to=disk.url)

    assert promote(trained(), day=6, to=disk.url)["previous"] == model["training_id"]


def test_a_retry_announces_the_promotion_and_another_run_does_not(disk, trained):
    asset, model, own, other = Asset("model"), trained(), TaskInstance(), TaskInstance()
    to = {"to": disk.url, "metric": "accuracy", "outlets": [asset]}
    returned, stored = promote(model, own, **to), disk.current()
    shutil.rmtree(model["output_uri"])
    own.outlet_events[asset].extra.clear()

    assert promote(model, own, **to) == returned == own.outlet_events[asset].extra
    with pytest.raises(Skipped, match="current version already"):
        promote(model, other, **to)

    assert not other.outlet_events
    assert (disk.current(), len(disk.versions())) == (stored, 1)


def test_a_rollback_needs_only_the_id_and_the_next_cache_hit_does_not_undo_it(disk, trained):
    good, bad, to = trained(0.8), trained(0.9), {"to": disk.url, "metric": "accuracy"}
    promote(good, **to)
    previous = promote(bad, **to)["previous"]
    shutil.rmtree(good["output_uri"])

    assert promote(f" {previous}\r\n", force=True, to=disk.url)["metrics"] == {"accuracy": 0.8}
    with pytest.raises(Skipped, match="only that brings it back"):
        promote(bad, **to)

    assert disk.current()["id"] == good["training_id"]
    assert promote(trained(0.85), **to)["previous"] == good["training_id"]
    assert promote(bad["training_id"], force=True, **to)["id"] == bad["training_id"]


def test_an_evaluation_gives_the_metric(disk, trained):
    to = {"to": disk.url, "metric": "test_accuracy"}
    promote(trained(0.5), metrics=trained(metrics={"test_accuracy": 0.6}), **to)

    with pytest.raises(Skipped, match=r"0\.4.*0\.6"):
        promote(trained(0.99), metrics='{"test_accuracy": 0.4}', **to)

    assert disk.current()["metrics"] == {"accuracy": 0.5, "test_accuracy": 0.6}


def test_a_retry_and_a_cache_hit_share_a_version_and_a_clear_makes_another(local_root, disk):
    instance, arguments = TaskInstance(), {"cache": "1d", "retries": 1}
    first, retry = train("a", instance, **arguments), train("a", instance, **arguments)
    hit = train("a", **arguments)
    instance.clear()
    cleared = train("a", instance, **arguments)

    assert hit["cached"]
    assert first["training_id"] == retry["training_id"] == hit["training_id"]
    assert cleared["training_id"] != first["training_id"]
    assert disk.model(promote(hit, to=disk.url)["id"]) == {"model": b"a"}


def test_an_output_that_a_later_training_has_overwritten_is_refused(local_root, disk, tmp_path):
    command, fixed = ["python", "-c", SAVES, "a"], {"output_uri": tmp_path / "fixed"}
    job = testing.run(
        K8sTrainingJob(task_id="a", conn_id="local", command=command, wait=False, **fixed)
    )
    eventually((tmp_path / "fixed/model").exists)
    later = train("b", **fixed)
    earlier = testing.run(WaitForTask(task_id="wait", job=job, poll_interval=0.1))

    with pytest.raises(Refused, match=r"fixed/model was written after the training.*output_uri"):
        promote(earlier, to=disk.url)

    assert disk.model(promote(later, to=disk.url)["id"]) == {"model": b"b"}
    assert len(disk.versions()) == 1


def test_last_nights_files_in_a_fixed_place_are_not_tonights_model(local_root, disk, tmp_path):
    train("a", output_uri=tmp_path / "fixed")
    saves_nothing = Train(
        task_id="b", conn_id="local", command="true", output_uri=tmp_path / "fixed"
    )

    with pytest.raises(Refused, match="also holds 1 file that the training did not write"):
        promote(testing.run(saves_nothing), to=disk.url)


@pytest.mark.parametrize("command", ["true", 'touch "$MLTRAIN_OUTPUT_DIR/train.log"'])
def test_a_training_that_left_no_model_is_refused(command, local_root, disk):
    result = testing.run(Train(task_id="train", conn_id="local", command=command))

    with pytest.raises(Refused, match=r"left no model in .*output_dir"):
        promote(result, to=disk.url)


def test_offering_the_current_model_again_adds_figures_and_changes_none(disk, trained):
    promote(model := trained(0.9), to=disk.url, metric="accuracy")
    again = {"accuracy": 0.1, "f1": 0.5, "ended_ns": 1798772544123456789}

    with pytest.raises(Skipped, match="already"):
        promote(model, to=disk.url, metric="f1", metrics=again)

    assert disk.current()["metrics"] == pytest.approx(again | {"accuracy": 0.9})


def test_each_item_can_have_its_own_place(disk, trained):
    promote(trained(map_key="rome"), to=disk.url + "/{{ task.training.map_key }}")

    assert disk.below("rome").current()


def test_a_sensors_mode_and_a_pods_name_in_default_args_are_not_its_own(disk, trained):
    with DAG("shared", default_args={"mode": "reschedule", "name": "pod"}):
        it = PromoteModel(task_id="promote", training=trained(), metric="accuracy", to=disk.url)

    assert testing.run(it)["id"] == disk.current()["id"]


def test_an_earlier_releases_result_is_promoted_once(disk, trained):
    old = {name: trained()[name] for name in ("version", "output_uri", "metrics")}
    version_id = promote(old, to=disk.url)["id"]

    with pytest.raises(Skipped, match="already"):
        promote(old, to=disk.url)
    with pytest.raises(BadArgument, match="To roll back, add force=True"):
        promote(version_id, to=disk.url)


def test_a_model_goes_from_one_cloud_to_another(s3, azurite, monkeypatch, trained, tmp_path):
    model, bucket = trained(), s3.new_bucket()
    for name, content in files_of(model["training_id"]).items():
        s3.client(bucket).put(f"out/{name}", content)
    container = azurite.new_bucket()

    promoted = promote(
        model | {"output_uri": f"s3://{bucket}/out"},
        to=f"abfs://{container}",
        storage_conn_id=azurite.conn_id,
        source_conn_id=s3.conn_id,
    )

    copy = azurite.client(container).get(f"versions/{promoted['id']}/MLmodel").bytes()
    assert bytes(copy) == files_of(promoted["id"])["MLmodel"]


def test_on_a_laptop_a_folder_plays_the_bucket(local_root, trained):
    promote(trained(), conn_id="local", to="s3://serving/model", storage_conn_id="production")

    assert (local_root / "buckets/s3/serving/model/current.json").exists()


@pytest.mark.parametrize(
    ("fields", "arguments", "words"),
    [
        ({}, {"metric": "f1"}, r"metric='f1' is not among this model's, \['accuracy'\]"),
        ({"metrics": {"loss": None}}, {"metric": "loss"}, "is NaN for this model"),
        ({}, {"metric": "f1", "metrics": {"f1": float("inf")}}, "is inf for this model"),
        ({"metrics": {"f1": "high"}}, {"metric": "f1"}, "is 'high' for this model"),
        ({}, {"metric": "accuracy", "metrics": {"f1": 1}}, r"not among this model's, \['f1'\]"),
        ({}, {"metric": "{{ '' }}", "mode": "{{ '' }}"}, "metric=None is empty once"),
        ({}, {"metric": "accuracy", "metrics": "{{ none }}"}, "metrics=None is empty once"),
        ({"output_is_checkpoint": True}, {}, "checkpoint that stood in.*output_dir"),
        ({"state": "stopped", "output_uri": None}, {}, "early_stop ended"),
        ({"output_uri": None}, {}, "no output"),
        ({"output_uri": "/nowhere/at/all"}, {}, "no model in /nowhere/at/all"),
        ({"output_uri": "pvc://claim/out"}, {}, "only pods reach"),
        ({"output_files": 4}, {}, "4 files, .* has 3 left"),
    ],
)
def test_a_model_that_cannot_be_judged_or_copied_is_refused(
    fields, arguments, words, disk, trained
):
    with pytest.raises(Refused, match=words) as refusal:
        promote(trained(**fields), to=disk.url, **arguments)

    assert is_final(refusal.value)
    assert (disk.current(), disk.versions()) == (None, [])


def test_a_current_model_with_no_such_metric_is_an_error_until_one_is_forced(disk, trained):
    promote(trained(), to=disk.url)
    new = trained(metrics={"f1": 0.9})

    with pytest.raises(BadArgument, match=r"current version, .* has \['accuracy'\].*force=True"):
        promote(new, to=disk.url, metric="f1")

    assert promote(new, to=disk.url, metric="f1", force=True)["id"] == new["training_id"]


@pytest.mark.parametrize("content", ['{"model": "theirs"}', json.dumps({"version": 2, "id": "a"})])
def test_a_current_json_that_is_not_ours_is_never_overwritten(content, disk, trained):
    Path(disk.url).mkdir()
    Path(disk.url, "current.json").write_text(content)

    with pytest.raises(Refused, match=r"current\.json cannot be read"):
        promote(trained(), to=disk.url, force=True)

    assert disk.read("current.json").decode() == content


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"to": None}, "nowhere to go"),
        ({"to": "https://example.org/m"}, "can only be read"),
        ({"metric": "score"}, "Add mode="),
        ({"mode": "max"}, "needs metric="),
        ({"metric": "loss", "mode": "lowest"}, "neither 'max' nor 'min'"),
        ({"metric": "loss", "min_improvement": -0.1}, "also where lower is better"),
        ({"metric": "loss", "min_improvement": "1%"}, "own unit"),
        ({"name": "digits"}, "needs mlflow_conn_id="),
        ({"name": "a/b", "mlflow_conn_id": "m"}, "not a model's name"),
        ({"name": "digits", "mlflow_conn_id": "m", "alias": "Latest"}, "for itself"),
        ({"training": "s3://bucket/output"}, "nor a version's ID"),
        ({"training": [{"output_uri": "/a"}]}, "best_trial"),
        ({"training": {"kind": "job"}}, "WaitForTask"),
    ],
)
def test_what_can_be_known_while_the_dag_is_parsed_is_refused_then(arguments, words):
    with pytest.raises(BadArgument, match=words):
        PromoteModel(**{"task_id": "promote", "training": "{{ x }}", "to": "/m", **arguments})


def test_a_dry_run_shows_the_copy_and_the_rule():
    with DAG("nightly"):
        training = Train(task_id="train", conn_id="local", command=["true"], output_uri="/out")
        after_training, after_choice = (
            PromoteModel(
                task_id=task_id,
                training=given,
                metric="loss",
                min_improvement=0.1,
                metrics=given,
                to="s3://serving/m",
                name="m",
                mlflow_conn_id="missing",
            )
            for task_id, given in {
                "a": training.output,
                "b": task(lambda: 0, task_id="c")(),
            }.items()
        )

    shown = testing.render(after_training)

    assert shown == {
        "version": "<ID>",
        "promote": "if loss is lower by at least 0.1",
        "copy": {"source": "/out", "destination": "s3://serving/m/versions/<ID>"},
        "replace": "s3://serving/m/current.json",
        "register": {"name": "m", "alias": "champion"},
    }
    del shown["copy"]
    assert testing.render(after_choice) == shown | {"version": "<output of c>"}
