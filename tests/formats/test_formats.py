"""What the first release stored is still read, whole.

Its own code wrote `first_release.json`, in runs on the local backend and the stand-ins. Only the
names of folders were shortened. Never change a sample to make a test pass. For a new format, add a
file beside it with the same groups, from the release that brings it.
"""

import copy
import importlib
import json
import pkgutil
from pathlib import Path

import msgspec
import numpy
import pytest

import airflow_mltrain
from airflow_mltrain.launcher.protocol.plan import Plan
from airflow_mltrain.launcher.protocol.successes import Listed, Success
from airflow_mltrain.launcher.ranks.topology import find_topology
from airflow_mltrain.lifecycle.record import read_activity
from airflow_mltrain.lifecycle.summary import Summary
from airflow_mltrain.lifecycle.waiting import Poller
from airflow_mltrain.model.errors import BadArgument, Refused, TimedOut, TrainingFailed
from airflow_mltrain.model.formats import Format, OtherVersion
from airflow_mltrain.model.naming import JobIdentity
from airflow_mltrain.model.spec import Lease
from airflow_mltrain.model.waits import Wait
from airflow_mltrain.triggers import outcome_of
from tests.support.tasks import TaskInstance

FILES = [json.loads(file.read_text()) for file in sorted(Path(__file__).parent.glob("*.json"))]
FORMATS, WAITS, TRIGGERS, EVENTS, PLANS = (
    {name: sample for file in FILES for name, sample in file.get(group, {}).items()}
    for group in ("formats", "waits", "triggers", "events", "plans")
)
# A class may move. Then this changes, and its sample does not.
READERS = {
    "training result": "model.results:Result",
    "ScaleToZero result": "model.status:Usage",
    "DeleteFilesystem result": "model.results:Deletion",
    "local job handle": "lifecycle.handle:JobHandle",
    "Batch job handle": "lifecycle.handle:JobHandle",
    "pool handle": "model.spec:Lease",
    "account handle": "backends.azure.handles:AccountHandle",
    "file system handle": "model.resources:FilesystemHandle",
    "progress": "lifecycle.progress:Progress",
    "progress at submit": "lifecycle.progress:Progress",
    "progress at the end": "lifecycle.progress:Progress",
    "Batch pool label": "backends.azure.batch.labels:PoolLabel",
    "Batch lease label": "backends.azure.batch.labels:LeaseLabel",
    "Batch task title": "backends.azure.batch.labels:TaskTitle",
    "Batch task notes": "backends.azure.batch.labels:TaskNotes",
    "Batch formula": "backends.azure.batch.formula:Formula",
    "Batch pool label after an update": "backends.azure.batch.labels:PoolLabel",
    "Batch lease label with a price": "backends.azure.batch.labels:LeaseLabel",
    "Batch formula with repairs": "backends.azure.batch.formula:Formula",
    "pool handle with a priority": "model.spec:Lease",
    "Kubernetes notes": "backends.kubernetes.objects:Notes",
    "Vertex AI notes": "backends.vertex.notes:_Notes",
    "local request": "backends.local.formats:Request",
    "local state": "backends.local.formats:Supervision",
    "local state at the end": "backends.local.formats:Supervision",
    "local pool": "backends.local.formats:PoolSettings",
    "local lease": "backends.local.formats:LeaseFile",
    "local file system": "backends.azure.lustre.local:_Record",
    "staging manifest": "storage.staging.manifest:_Stored",
    "staging manifest with a claim": "storage.staging.manifest:_Stored",
    "staging manifest with a history": "storage.staging.manifest:_Stored",
    "stage's receipt": "storage.staging.receipt:Receipt",
    "choice of a previous output": "lifecycle.previous:Choice",
    "training result with inputs": "model.results:Result",
    "a job's count": "lifecycle.tally:JobCount",
    "note of a followed job": "lifecycle.tally:_Note",
    "choices of best_trial": "model.choices:Choices",
    "list of jobs": "lifecycle.record:JobList",
    "progress with jobs": "lifecycle.progress:Progress",
    "progress in brief": "lifecycle.progress:Progress",
    "training result with best metrics": "model.results:Result",
    "a job's sources": "lifecycle.lineage:Sources",
    "turn": "lifecycle.failover.turns:Turn",
    "outcome of a turn that gave way": "lifecycle.failover.turns:Outcome",
    "outcome of a success": "lifecycle.failover.turns:Outcome",
    "training result with a target": "model.results:Result",
    "task's note": "lifecycle.task_note:TaskNote",
    "Batch lease label with a deployment": "backends.azure.batch.labels:LeaseLabel",
    "noted work": "lifecycle.cache.formats:Work",
    "entry of the cache": "lifecycle.cache.formats:Entry",
    "note of a hit": "lifecycle.cache.formats:Hit",
    "result of a hit": "model.results:Result",
    "progress of a hit": "lifecycle.progress:Progress",
    "whereabouts": "lifecycle.failover.whereabouts:Whereabouts",
    "page of a sweep's ledger": "lifecycle.early_stop.ledger:Page",
    "result of a stopped trial": "model.results:Result",
    "place of a single target": "lifecycle.failover.whereabouts:Place",
    "a model's version": "promotion.formats:Version",
    "the current version": "promotion.formats:Current",
    "PromoteModel result": "promotion.formats:Promotion",
    "tracked training result": "model.results:Result",
}


def reader(name):
    return pkgutil.resolve_name(f"airflow_mltrain.{READERS[name]}")


def as_stored(value):
    return json.loads(json.dumps(value))


def losses(sample, written, path=""):
    """Where `written` lacks or changes something of `sample`. It may have more fields."""
    if not (isinstance(sample, dict) and isinstance(written, dict)):
        return [] if sample == written else [path]
    return [
        lost
        for name, value in sample.items()
        for lost in losses(value, written.get(name, ...), f"{path}/{name}")
    ]


def with_unknown_fields(sample, struct):
    """Add one to each part that is read as a struct. A plain dict's keys are data."""
    later = {**sample, "from_a_later_release": {"a": [1]}}
    for field in msgspec.structs.fields(struct):
        inner, name = getattr(struct, field.name), field.encode_name
        if isinstance(inner, msgspec.Struct) and name in sample:
            later[name] = with_unknown_fields(sample[name], inner)
    return later


def descendants(kind):
    for each in kind.__subclasses__():
        if each.__module__.startswith("airflow_mltrain."):
            yield each
            yield from descendants(each)


@pytest.mark.parametrize("name", FORMATS)
class TestFormat:
    def test_is_read_whole(self, name):
        written = reader(name).read(json.dumps(FORMATS[name])).to_text()

        assert losses(FORMATS[name], json.loads(written)) == []

    def test_unknown_fields_are_passed_over(self, name):
        read = reader(name).read(FORMATS[name])

        assert reader(name).read(with_unknown_fields(FORMATS[name], read)) == read

    def test_another_version_is_refused_by_its_number(self, name):
        with pytest.raises(OtherVersion, match=r"version is 97, .* reads 1"):
            reader(name).read({**FORMATS[name], "version": 97})


def test_a_task_title_starts_as_the_first_release_expects():
    title = reader("Batch task title").read(FORMATS["Batch task title"])

    assert title.to_text().startswith('{"version"')


@pytest.mark.parametrize("name", WAITS)
class TestWait:
    def test_is_read_whole(self, name):
        written = Poller.from_json(copy.deepcopy(WAITS[name])).to_json()

        assert losses(WAITS[name], as_stored(written)) == []

    def test_unknown_fields_are_passed_over(self, name):
        poller = Poller.from_json(WAITS[name])
        state = with_unknown_fields(WAITS[name]["state"], poller.wait)

        later = Poller.from_json({**WAITS[name], "state": state, "from_a_later_release": 1})

        assert later.to_json() == poller.to_json()

    def test_another_version_is_refused_by_its_number(self, name):
        with pytest.raises(BadArgument, match=r"has version 97, .* reads 1"):
            Poller.from_json({**WAITS[name], "version": 97})


def test_a_wait_refuses_a_handle_of_another_version():
    row = copy.deepcopy(WAITS["job on Batch"])
    row["state"]["handle"]["version"] = 97

    with pytest.raises(BadArgument, match="97"):
        Poller.from_json(row)


def test_a_watch_with_curves_is_plain_json_for_xcom_and_for_a_sensors_state():
    poller = Poller.from_json(WAITS["job, being cancelled"])
    watch = poller.wait

    for value in (poller.to_json(), Summary(watch.handle, watch.activity, watch.curves).progress()):
        assert "loss" in json.dumps(value)
        assert as_stored(value) == value


def test_text_of_a_subclass_is_stored_as_text():
    lease = Lease(conn_id=numpy.str_("local"), pool="gpu", id="gpu-1", expires=numpy.float64(1.5))

    assert (lease.to_json()["conn_id"], lease.to_json()["expires"]) == ("local", 1.5)


def test_a_watch_in_mid_flight_knows_where_it_was_and_why_it_cancelled():
    watch = Poller.from_json(WAITS["job, being cancelled"]).wait

    assert (watch.cancel_reason.reason, watch.cancelled_at) == ("deadline", 1798635590.8625185)
    assert (watch.cursor, watch.relay.tail) == ({"0": 152}, ["epoch 1"])
    assert watch.curves.points["loss"][:2] == [(1, 1.0), (2, 0.5)]


def test_a_jobs_labels_are_read_whole_and_only_in_their_version():
    labels = EVENTS["job failed"]["done"]["successor"]

    assert JobIdentity.from_labels({**labels, "mltrain-later": "x"}).to_labels() == labels
    with pytest.raises(ValueError, match="mltrain-version is '97'"):
        JobIdentity.from_labels({**labels, "mltrain-version": "97"})


@pytest.mark.parametrize("name", TRIGGERS)
def test_a_triggers_row_names_a_class_that_takes_its_arguments(name):
    classpath, kwargs = TRIGGERS[name]["classpath"], TRIGGERS[name]["kwargs"]

    again = pkgutil.resolve_name(classpath)(**kwargs).serialize()

    assert again[0] == classpath
    assert losses(kwargs, again[1]) == []


@pytest.mark.parametrize("more", [{}, {"from_a_later_release": 1}], ids=["as_it_was", "with_more"])
class TestEvent:
    def resume(self, name, more):
        operator = airflow_mltrain.SubmitBatchTask(task_id="train", compute="gpu", command="true")
        context = TaskInstance().context(operator)
        return context["task"].resume(context, json.dumps({**EVENTS[name], **more}))

    def test_a_success_gives_its_result(self, more):
        assert losses(EVENTS["succeeded"]["done"]["result"], self.resume("succeeded", more)) == []

    def test_a_failed_job_gives_its_reason_and_its_words(self, more):
        with pytest.raises(TrainingFailed) as caught:
            self.resume("job failed", more)

        assert list(caught.value.args) == EVENTS["job failed"]["done"]["failure"]

    @pytest.mark.parametrize(
        ("name", "error"),
        [("failed", TrainingFailed), ("refused", Refused), ("timed_out", TimedOut)],
    )
    def test_an_error_is_raised_again_in_the_same_words(self, more, name, error):
        said = EVENTS[name][name]

        with pytest.raises(error) as caught:
            outcome_of(json.dumps({**EVENTS[name], **more}))

        assert str(caught.value) == (said if isinstance(said, str) else f"{said[0]}: {said[1]}")


NODE_ONE = {
    "env": {"MLTRAIN_NODE_RANK": "1", "MLTRAIN_MASTER_ADDR": "head"},
    "azure_batch": {
        "AZ_BATCH_IS_CURRENT_NODE_MASTER": "false",
        "AZ_BATCH_MASTER_NODE": "head:6000",
    },
    "vertex": {
        "CLUSTER_SPEC": json.dumps(
            {"cluster": {"workerpool0": ["head:2222"]}, "task": {"type": "workerpool1", "index": 0}}
        )
    },
}


@pytest.mark.parametrize("cluster", PLANS)
class TestPlan:
    def test_is_read_whole(self, cluster):
        written = json.loads(Plan.from_json(json.dumps(PLANS[cluster])).to_json())

        assert set(losses(PLANS[cluster], written)) <= {"/cluster", "/resume_earlier"}

    def test_its_cluster_still_tells_a_node_its_rank(self, cluster):
        fields = {**PLANS[cluster], "nodes": 2}

        topology = find_topology(Plan.from_json(json.dumps(fields)), NODE_ONE[cluster])

        # On Batch, rank 0 hands out the others.
        assert topology == (None if cluster == "azure_batch" else 1, "head")

    def test_another_version_is_refused_by_its_number(self, cluster):
        with pytest.raises(ValueError, match="version 1, not 97"):
            Plan.from_json(json.dumps({**PLANS[cluster], "version": 97}))


def test_an_entry_of_the_index_of_successes_is_read_whole_and_only_in_its_version():
    ((name, sample),) = (each for file in FILES for each in file.get("successes", {}).items())

    success = Success.from_json(json.dumps({**sample, "from_a_later_release": 1}))

    assert json.loads(success.to_json()) == sample
    listed = Listed.parse(name)
    assert (listed.name, success.listed(listed.order, 0)[2:]) == (name, listed[2:])
    with pytest.raises(ValueError, match="97"):
        Success.from_json(json.dumps({**sample, "version": 97}))


def test_a_tasks_activity_is_read_whole_and_only_in_its_version():
    (sample,) = (each for file in FILES for each in file.get("activities", {}).values())

    activity = read_activity(json.dumps({**sample, "from_a_later_release": 1}))

    assert json.loads(activity.to_json()) == sample
    assert read_activity(json.dumps({**sample, "version": 97})) is None


def test_every_format_and_every_wait_has_a_sample():
    # A module that is not loaded shows no subclass. The page's need an API server.
    root = Path(airflow_mltrain.__file__).parent
    for file in root.rglob("*.py"):
        name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        if "\nclass " in file.read_text() and not name.startswith("airflow_mltrain.ui."):
            importlib.import_module(name.removesuffix(".__init__"))
    bases = {"Following", "Handle", "ResourceHandle", "_ResourceWait"}
    sampled = {*map(reader, FORMATS), *(type(Poller.from_json(it).wait) for it in WAITS.values())}

    found = {*descendants(Format), *descendants(Wait)}

    # `_StoredPoller` is the outside of every wait's sample.
    assert {each.__name__ for each in found - sampled} == {*bases, "_StoredPoller"}
