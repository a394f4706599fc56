"""What a node does before the command starts, so that a fault costs seconds."""

import gzip
import json

import pytest

from airflow_mltrain import Input, K8sTrainingJob, TrainingFailed
from airflow_mltrain.launcher.inputs import mounted
from airflow_mltrain.launcher.protocol.plan import Plan
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.model.errors import BadArgument, Refused
from tests.inputs.conftest import Run, model
from tests.launcher.conftest import at
from tests.staging.test_web import serve
from tests.support.tasks import is_final

SHOWS = 'cat "$MLTRAIN_INPUT_DATA" > "$MLTRAIN_OUTPUT_DIR/model"'


@pytest.fixture
def site():
    with serve() as site:
        yield site


@pytest.mark.parametrize(
    ("argument", "place"),
    [("output_uri", "1.csv/out"), ("checkpoint_uri", "1.csv"), ("checkpoint_uri", "1.csv/saved")],
)
def test_a_place_that_cannot_be_written_is_refused_before_the_training(
    lake, task_log, argument, place
):
    with pytest.raises((Refused, TrainingFailed), match=argument) as caught:
        Run().train("echo train''ed", **{argument: (lake / place).url})

    assert is_final(caught.value)
    assert "trained" not in task_log


def test_the_trial_upload_leaves_nothing(tmp_path):
    Run().train('echo 1 > "$MLTRAIN_OUTPUT_DIR/model"', output_uri=tmp_path / "out")

    assert list(tmp_path.rglob("*probe*")) == []


def test_uploads_beneath_a_mounted_input_do_not_spoil_it(lake):
    lake.write({f"models/{name}/.mltrain-uploading-x": b"{}" for name in ("mine", "other")})

    result = Run().train("true", inputs={"data": lake.url}, output_uri=(lake / "models/mine").url)

    assert result["state"] == "succeeded"


def test_a_mount_that_is_slow_to_list_is_used_unlisted(lake, monkeypatch):
    monkeypatch.setattr(mounted, "LONGEST_LOOK", 0)
    source = mounted.Mounted("data", at(lake.path), Plan("job", "g", "d", ["true"]), Selection())

    source.look()

    assert (source.is_listed, source.place("/unused")) == (False, lake.url)


def test_two_queries_are_two_files(site):
    site.body = lambda path: path.partition("=")[2].ljust(6).encode()
    inputs = {name: f"{site.url}?split={name}" for name in ("train", "test")}
    command = 'cat "$MLTRAIN_INPUT_TRAIN" "$MLTRAIN_INPUT_TEST" > "$MLTRAIN_OUTPUT_DIR/model"'

    assert model(Run().train(command, inputs=inputs)) == ["train", "test"]


def test_a_file_with_no_version_is_not_taken_from_an_earlier_job(site):
    results = []
    for site.body in (b"old", b"new", b"new"):
        results.append(Run().train(SHOWS, inputs={"data": site.url}))

    assert list(map(model, results)) == [["old"], ["new"], ["new"]]
    old, new, same = (each["inputs"]["data"]["fingerprint"] for each in results)
    assert old != new == same


@pytest.mark.parametrize("edit", ['sed -i 1d "$F"', 'chmod u+w "$F"; echo more >> "$F"', 'rm "$F"'])
def test_a_command_that_edits_its_input_does_so_for_itself_alone(site, edit):
    site.body, site.headers = b"1\n2\n3\n", {"ETag": '"1"'}
    command = f'{SHOWS}; F="$MLTRAIN_INPUT_DATA"; {edit}'

    for _ in range(3):
        assert model(Run().train(command, inputs={"data": site.url})) == ["1", "2", "3"]


def test_a_reply_in_gzip_gives_the_rows(site):
    site.body, site.headers = gzip.compress(b"1,2"), {"Content-Encoding": "gzip"}

    assert model(Run().train(SHOWS, inputs={"data": site.url})) == ["1,2"]


@pytest.mark.parametrize(
    ("body", "words"), [(b"", "is an empty file"), (b"\n<!DOCTYPE html><p>Sign in", "sign-in page")]
)
def test_a_reply_that_is_not_the_file_is_refused_as_an_input_and_as_a_source(
    site, staged, body, words
):
    with serve() as elsewhere:
        site.status, site.headers = 302, {"Location": elsewhere.url.replace("my%20data.csv", "in")}
        elsewhere.body = body
        with pytest.raises(TrainingFailed, match=words):
            Run().train(SHOWS, inputs={"data": site.url})
        with pytest.raises(BadArgument, match=words):
            Run().stage(site, staged)


def test_an_input_that_cannot_fit_is_refused_before_it_is_fetched(site):
    site.headers = {"Content-Length": str(2**50)}

    with pytest.raises(TrainingFailed, match=r"(?s)takes 1,?024 TiB|1 PiB.*copy=False") as caught:
        Run().train(SHOWS, inputs={"data": site.url})

    assert is_final(caught.value)
    assert len(site.requests) == 1


def test_a_missing_day_is_refused_before_there_is_a_job(lake, local_root):
    with pytest.raises(BadArgument, match=r"no file for include='6.csv', '7.csv'"):
        Run().train(inputs={"data": Input(lake.url, include=["5.csv", "6.csv", "7.csv"])})

    assert list(local_root.glob("jobs/*/*")) == []


def test_an_optional_input_takes_what_there_is(lake):
    data = Input(lake.url, include=["4.csv", "5.csv", "6.csv"], optional=True)

    assert model(Run().train(inputs={"data": json.loads(json.dumps(data))})) == [
        "4.csv:4",
        "5.csv:5",
    ]


@pytest.mark.parametrize("as_input", [str, Input])
def test_a_pattern_in_a_url_names_include(lake, as_input):
    with pytest.raises(BadArgument, match=r"A URL takes no pattern.*include="):
        Run().train(inputs={"data": as_input(f"{lake.url}/*.csv")})


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (Input("/a"), "has no name for its input"),
        ({"data": Input("/a", include=[])}, "picks no file"),
        ({"data": Input("/a", include="['a', 'b']")}, "render_template_as_native_obj"),
        ({"data": Input("/a", optional="perhaps")}, r"inputs\['data'\].optional"),
        ({"data": Input("https://example.org/a", exclude="b")}, "a file on the web"),
        ({"data": {**Input("/a"), "inclde": "b"}}, "'inclde' is no argument of Input"),
        ({"data": {**Input("/a"), "version": 2}}, "version 2"),
    ],
)
def test_a_bad_input_is_refused_when_the_dag_is_parsed(inputs, words):
    with pytest.raises(BadArgument, match=words):
        K8sTrainingJob(task_id="train", command="true", inputs=inputs)
