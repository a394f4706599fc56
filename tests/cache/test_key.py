"""Any one change to what is trained misses the cache, and any other change hits it."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from airflow_mltrain import Input, K8sTrainingJob, SubmitBatchTask, Train, VertexTrainingJob
from airflow_mltrain.model.work import settings_digest
from airflow_mltrain.targets import Local
from tests.staging.trees import Folder
from tests.support.tasks import TaskInstance

CLAIM = "persistentVolumeClaim"
WORDS = st.text("abcxyz019", min_size=1, max_size=6)
COUNTS = st.integers(2, 9)
DURATIONS = st.sampled_from(["2h", "90m", 7200, "3d"])
ACCOUNT = st.just("trainer@p.iam.gserviceaccount.com")
SCRIPT = "import os; open(os.environ['MLTRAIN_OUTPUT_DIR'] + '/model', 'w').write('1')"


def seeded(examples):
    quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=examples, derandomize=True, **quick)


def one(key, values=WORDS):
    return values.map(lambda value: {key: value})


def listed(values):
    return values.map(lambda value: [value])


TRAINED = {
    "command": WORDS.map(lambda word: ["python", "train.py", word]),
    "hyperparameters": st.sampled_from([{"lr": 2}, {"lr": 1.0}, {"lr": True}, {"lr": "1"}, {}])
    | one("depth").map(lambda more: {"lr": 1, **more}),
    "flag_format": st.just("{name}={value}"),
    "image": WORDS.map("trainer:v{}".format),
    "requirements": listed(WORDS.map("numpy-{}".format)),
    "setup": WORDS.map("echo {}".format),
    "env": one("SEED") | one("OTHER").map(lambda more: {"SEED": "-", **more}) | st.just({}),
    "output_dir": WORDS,
    "checkpoint_dir": WORDS,
    "checkpoint_uri": WORDS.map("s3://bucket/{}".format),
    "gpus": st.sampled_from([1, 2, 4]),
    "nodes": COUNTS,
    "overrides": one("metadata", one("annotations", one("a"))),
    # Vertex AI's, Kubernetes' and Train's own.
    "args": listed(WORDS),
    "worker_count": COUNTS,
    "parameter_server_count": COUNTS,
    "pod_template": one("spec", one("runtimeClassName")),
    "volumes": listed(one("claimName").map(lambda it: {"mountPath": "/d", CLAIM: it})),
    "targets": one("SEED").map(lambda env: [Local(), Local(env=env)])
    | listed(WORDS.map(lambda tag: Local(image=f"trainer:v{tag}"))),
}
NOT_TRAINED = {
    **dict.fromkeys(("max_runtime", "max_queue_time", "stall_timeout", "cache"), DURATIONS),
    **dict.fromkeys(("keep_on_failure", "grace_period", "max_preemptions"), COUNTS),
    **dict.fromkeys(("poll_interval", "cpus", "price_per_hour", "job_priority"), COUNTS),
    **dict.fromkeys(("deferrable", "spot"), st.booleans()),
    **dict.fromkeys(("labels", "node_selector", "annotations"), one("team")),
    **dict.fromkeys(("namespace", "queue_name", "compute", "image_pull_secrets"), WORDS),
    **dict.fromkeys(("disk", "memory_limit"), st.just("200Gi")),
    "launcher": st.just(True),
    "wait": st.just(True),
    "memory": st.just("1Gi"),
    "max_cost": st.just(1000),
    "secrets": st.just({"TOKEN": "variable:token"}),
    "checkpoint_marker": WORDS,
    "resume_mode": st.sampled_from(["always", "never"]),
    "metric_patterns": st.just({"loss": r"loss (\S+)"}),
    "cpu_limit": st.just(16),
    "ports": st.just(6006),
    "tolerations": listed(one("key")),
    "security_context": one("runAsUser", COUNTS),
    "cluster": one("eks"),
    "project": st.just("another"),
    "region": st.just("europe-west4"),
    "impersonation_chain": ACCOUNT,
    "network": st.just("projects/1/global/networks/a"),
    "expected_runtime": st.just("1m"),
}
# These need other arguments or files beside them. The tests below and beside this file have the
# first row. The second chooses a machine or a sign-in, and counts through `gpus` and `nodes` alone.
APART = {
    *("code", "inputs", "storage", "output_uri", "map_key", "package_uris", "python_module"),
    *("conn_id", "storage_conn_id", "job_dir", "early_stop", "finish_within", "tracking_conn_id"),
    *("machine", "gpu_type", "worker_machine", "parameter_server_machine", "scale_tier"),
    *("flex_start", "gpu_resource", "device_class", "service_account", "encryption_key"),
}
KINDS = {
    K8sTrainingJob: {},
    VertexTrainingJob: {},
    SubmitBatchTask: {"compute": "laptop"},
    Train: {"conn_id": None, "targets": [Local()]},
}


@pytest.fixture
def base(nightly, tmp_path):
    code = Folder(tmp_path / "code").write({"train.py": SCRIPT.encode()})
    return {
        "command": ["python", "train.py"],
        "code": code.url,
        "image": "trainer:base",
        "hyperparameters": {"lr": 1},
        "env": {"SEED": "-"},
        "price_per_hour": 1,
        "cache": "1h",
    }


def is_hit(nightly, **arguments):
    """Look, as a first try does, and do not train."""
    context = nightly.begin().context(nightly.operator(**arguments))
    return context["task"]._from_the_cache(context) is not None


def test_each_argument_is_known_to_count_or_not():
    arguments = {name for kind in KINDS for name in kind.ARGUMENTS}

    assert arguments == {*TRAINED, *NOT_TRAINED, *APART}


@pytest.mark.parametrize("kind", KINDS)
def test_one_trained_change_misses_whatever_else_changes(nightly, base, kind):
    base = {**base, "kind": kind, **KINDS[kind]}
    harmless = {name: each for name, each in NOT_TRAINED.items() if name in kind.ARGUMENTS}
    if kind is Train:
        harmless["targets"] = st.sampled_from([[Local(), Local()], [Local(try_for="1m")]])
        del harmless["spot"]
    nightly.run(**base)

    for name in sorted(TRAINED.keys() & kind.ARGUMENTS.keys()):

        @seeded(4)
        @given(st.just(name), TRAINED[name], st.fixed_dictionaries({}, optional=harmless))
        def check(name, value, others):
            assert is_hit(nightly, **base | others), nightly.log
            others.pop("resume_mode", None)
            assert not is_hit(nightly, **base | others | {name: value})

        check()


FILES = st.dictionaries(
    st.sampled_from(["a.csv", "b.csv", "sub/c.csv", "notes.md"]), st.binary(max_size=2), max_size=4
)


def test_the_code_counts_by_its_content_alone(nightly, base, tmp_path_factory):
    first = {"train.py": SCRIPT.encode(), "a.csv": b"1"}
    nightly.run(**base | {"code": Folder(tmp_path_factory.mktemp("code")).write(first).url})

    @seeded(25)
    @given(FILES | st.just({"a.csv": b"1"}))
    def check(files):
        code = Folder(tmp_path_factory.mktemp("code")).write(first | files)
        assert is_hit(nightly, **base | {"code": code.url}) == (first | files == first)

    check()


@pytest.mark.parametrize(
    ("change", "hits"),
    [
        (lambda lake: lake.write({"c.csv": b"3"}), False),
        (lambda lake: (lake / "b.csv").path.unlink(), False),
        (lambda lake: (lake / "b.csv").path.rename(lake.path / "c.csv"), False),
        (lambda lake: rewritten_with_its_old_time(lake / "b.csv"), False),
        (lambda lake: lake.write({"notes.md": b"not taken"}), True),
        (lambda lake: (lake / "b.csv").path.read_bytes(), True),
    ],
)
def test_the_files_that_an_input_takes_count(nightly, lake, change, hits):
    inputs = {"data": Input(lake.url, include="*.csv")}
    nightly.run(inputs=inputs)

    change(lake)

    assert is_hit(nightly, inputs=inputs) == hits
    assert ("the files of inputs['data']" in nightly.log) != hits


def rewritten_with_its_old_time(file):
    before = file.path.stat()
    file.path.write_bytes(b"9")
    os.utime(file.path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_inputs_name_patterns_and_absence_count(nightly, lake):
    later = Input((lake / "later").url, optional=True)
    inputs = {"data": Input(lake.url, include="/*.csv"), "later": later}
    nightly.run(inputs=inputs)

    assert is_hit(nightly, inputs=inputs)
    assert not is_hit(nightly, inputs=inputs | {"data": Input(lake.url, include="/a.csv")})
    assert not is_hit(nightly, inputs={"data": inputs["data"], "other": later})
    lake.write({"later/c.csv": b"3"})
    assert not is_hit(nightly, inputs=inputs)


def test_a_hit_comes_only_from_the_same_dag_task_and_item(nightly):
    nightly.run(map_index=0, map_key="berlin")
    nightly.run(map_index=1)

    def hits(map_index, dag_id="tests", **arguments):
        context = TaskInstance(None, map_index, dag_id).context(nightly.operator(**arguments))
        return context["task"]._from_the_cache(context)

    assert hits(5, map_key="berlin")["map_index"] == 5
    assert hits(1)
    assert not any([hits(0), hits(0, map_key="lyon"), hits(-1)])
    assert not any([hits(1, "other"), hits(1, task_id="other")])


def test_a_package_for_vertex_ai_counts_by_its_content(tmp_path):
    def digest(content, module="trainer.task", package=tmp_path / "trainer.whl"):
        package.write_bytes(content)
        arguments = {"image": "prebuilt", "storage": "gs://ml/runs", "python_module": module}
        operator = VertexTrainingJob(task_id="train", package_uris=[str(package)], **arguments)
        context = TaskInstance().context(operator)
        return settings_digest(context["task"].job_spec(context))

    assert len({digest(b"1"), digest(b"1"), digest(b"2"), digest(b"1", "trainer.other")}) == 3
