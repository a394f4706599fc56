"""What people type into forms, and what templates make of it, is read as meant or refused."""

import json
import warnings
from datetime import timedelta

import pytest
from airflow.sdk import DAG
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.client import models as k8s

import airflow_mltrain
from airflow_mltrain import (
    Input,
    K8sTrainingJob,
    ProvisionPool,
    StageData,
    SubmitBatchTask,
    VertexTrainingJob,
)
from airflow_mltrain.config.connections import without_masked
from airflow_mltrain.model import units
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.testing import run
from tests.support.capped import capped
from tests.support.keys import PUBLIC_SSH_KEY
from tests.support.tasks import TaskInstance, is_final

FIELD = "{{ params.field }}"
LOCAL = {"task_id": "train", "conn_id": "local", "command": ["true"]}

either_rendering = pytest.mark.parametrize("native", [False, True], ids=["text", "native"])


def in_dag(folder, operator=K8sTrainingJob, native=False, default_args=(), **arguments):
    with DAG("form", render_template_as_native_obj=native, default_args=dict(default_args)) as dag:
        task = operator(**(LOCAL if hasattr(operator, "CLOUD") else {"task_id": "t"}) | arguments)
    dag.fileloc = str(folder / "dag.py")
    return task


def rendered(task, typed=None):
    return TaskInstance(params={"field": typed}).context(task)["task"]


def requests(task, typed=None):
    context = TaskInstance(params={"field": typed}).context(task)
    return context["task"].native_requests(context)


def plan(task, typed=None):
    return requests(task, typed)["job"]["plan"]


@either_rendering
def test_two_runs_with_a_null_checkpoint_uri_share_no_checkpoint(local_root, tmp_path, native):
    script = (
        'cd "$MLTRAIN_CHECKPOINT_DIR"; [ -e seen.json ] || echo \\"$ANIMAL\\" > seen.json; '
        'cp seen.json "$MLTRAIN_OUTPUT_DIR"'
    )

    def train(animal):
        arguments = {"command": script, "env": {"ANIMAL": animal}, "checkpoint_uri": FIELD}
        task = in_dag(tmp_path, native=native, **arguments)
        with open(TaskInstance(params={"field": None}).run(task)["output_uri"] + "/seen.json") as f:
            return json.load(f)

    assert [train("cats"), train("dogs")] == ["cats", "dogs"]
    assert not (tmp_path / "None").exists()


OPERATORS = [getattr(airflow_mltrain, name) for name in airflow_mltrain.__all__]
EVERY_ARGUMENT = [
    (operator, name) for operator in OPERATORS for name in getattr(operator, "ARGUMENTS", ())
]
EVERY_ARGUMENT.remove((airflow_mltrain.Train, "wait"))  # It always waits.
NEVER_EMPTY = ("conn_id", "targets", "max_cost", "command")


@either_rendering
@pytest.mark.parametrize("typed", [None, "", " \n"])
def test_every_argument_that_is_rendered_as_nothing_is_not_given(tmp_path, task_log, native, typed):
    for operator, name in EVERY_ARGUMENT:
        if name in NEVER_EMPTY:
            continue
        needed = {each: "{{ 'x' }}" for each in operator.REQUIRED if each != name}
        needed = {each: value for each, value in needed.items() if not has_default(operator, each)}
        if operator is airflow_mltrain.PromoteModel:  # Some of its arguments need others.
            others = {"to", "name", "mlflow_conn_id", "metric"} - {name}
            needed |= dict.fromkeys(others, "{{ 'x' }}")
        task = rendered(in_dag(tmp_path, operator, native, **needed, **{name: FIELD}), typed)

        assert getattr(task, name) == has_default(operator, name), (operator, name)
        assert f"{name}= is rendered as" in task_log[-1]


def has_default(operator, name):
    constructors = (vars(each).get("__init__") for each in operator.__mro__)
    defaults = (
        getattr(getattr(it, "__wrapped__", it), "__kwdefaults__", None) for it in constructors
    )
    return next((each[name] for each in defaults if each and name in each), None)


@pytest.mark.parametrize("name", NEVER_EMPTY)
@pytest.mark.parametrize("typed", [None, "", " "])
def test_an_empty_place_ceiling_or_command_is_refused(tmp_path, name, typed):
    operator = airflow_mltrain.Train if name == "targets" else K8sTrainingJob

    with pytest.raises(BadArgument, match=f"{name}=.* is empty once it is rendered") as caught:
        rendered(in_dag(tmp_path, operator, **{name: FIELD}), typed)

    assert is_final(caught.value)


def test_a_native_null_ceiling_is_still_none_with_a_warning(tmp_path, task_log):
    assert rendered(in_dag(tmp_path, native=True, max_cost=FIELD)).max_cost is None
    assert "would have no ceiling" in task_log[-1]


def test_a_needed_argument_that_is_rendered_as_nothing_is_refused(tmp_path):
    with pytest.raises(BadArgument, match="destination=None is needed"):
        requests(in_dag(tmp_path, StageData, source="data", destination=FIELD))


def test_a_null_entry_is_left_out_but_not_from_env_or_command(tmp_path):
    entries = {"lr": FIELD, "report_to": "None", "suffix": "{{ '' }}"}
    arguments = {"hyperparameters": entries, "env": {"A": FIELD, "B": " b\n"}}
    planned = plan(in_dag(tmp_path, command=["echo", FIELD, " c "], **arguments))

    assert planned["command"] == ["echo", "None", " c ", "--report_to=None", "--suffix="]
    assert (planned["env"]["A"], planned["env"]["B"]) == ("None", " b\n")


@pytest.mark.parametrize(
    "arguments", [{"storage": FIELD + "/runs"}, {"inputs": {"data": FIELD}}], ids=str
)
def test_a_place_that_starts_with_a_null_is_refused(tmp_path, arguments):
    with pytest.raises(BadArgument, match="what a template makes of a null"):
        plan(in_dag(tmp_path, **arguments))


def test_a_place_with_a_null_inside_gets_a_warning(tmp_path, task_log):
    plan(in_dag(tmp_path, checkpoint_uri="s3://bucket/saves/" + FIELD))

    assert sum("has a folder called None" in line for line in task_log) == 1


def test_a_null_entry_lifts_no_limit(local_root, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/private.csv").write_text("1")
    ssh = {"user": "me", "public_key": PUBLIC_SSH_KEY, "allow_from": FIELD}
    cluster = {"conn_id": "cluster", "image": "py", "security_context": {"runAsUser": FIELD}}
    stage = in_dag(tmp_path, StageData, source="data", destination="to", include=[FIELD])

    with pytest.raises(BadArgument, match=r"ssh\['allow_from'\]='None' is empty"):
        requests(in_dag(tmp_path, ProvisionPool, ssh=ssh))
    with pytest.raises(BadArgument, match="runAsUser"):
        requests(in_dag(tmp_path, **cluster))
    with pytest.raises(BadArgument, match="None"):
        run(stage, conf={"field": None})
    assert not (tmp_path / "to/private.csv").exists()


def test_a_null_deferrable_is_airflows_default(local_root, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE", "True")
    instance = TaskInstance(params={"field": None})

    instance.run(in_dag(tmp_path, deferrable=FIELD, command="sleep 0.3", poll_interval=0.1))

    assert instance.deferrals


def test_a_dict_that_is_filled_after_it_was_passed_counts_whole(tmp_path):
    chosen = {"lr": 1}
    task = in_dag(tmp_path, hyperparameters=chosen)
    chosen["epochs"] = 9

    assert plan(task)["command"] == ["true", "--lr=1", "--epochs=9"]


def test_a_signature_in_json_text_is_masked(tmp_path):
    url = "https://host/data.csv?sv=2024-11-04&sig=bWFza2VkLWluLWpzb24tdGV4dA"
    task = rendered(in_dag(tmp_path, inputs="{{ params.field | tojson }}"), {"data": url})

    assert without_masked(task.inputs) == {"data": "https://host/data.csv?***"}


def test_an_inputs_null_pattern_is_not_given(tmp_path):
    task = in_dag(tmp_path, inputs={"data": Input(tmp_path, include=FIELD, exclude=FIELD)})

    assert (
        plan(task)["inputs"] == plan(in_dag(tmp_path, inputs={"data": Input(tmp_path)}))["inputs"]
    )


def staged(tmp_path, typed):
    for name in ("a.csv", "b.tmp", "private/keys.csv", "Smith, J/c.csv"):
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    task = in_dag(
        tmp_path / "dags", StageData, source="../data", destination="../to", exclude=FIELD
    )
    TaskInstance(params={"field": typed}).run(task)
    found = (file for file in (tmp_path / "to").rglob("[!.]*") if file.is_file())
    return sorted(file.name for file in found)


@pytest.mark.parametrize(
    "typed",
    [
        "private/,*.tmp",
        "*.tmp, private/",
        "private/; *.tmp",
        "private/ *.tmp",
        "private/\n*.tmp",
        " private/\r\n\r\n *.tmp \r\n",
        '"private/, *.tmp"',
    ],
)
def test_several_patterns_in_one_field_are_read_as_meant(tmp_path, task_log, typed):
    assert staged(tmp_path, typed) == ["a.csv", "c.csv"]
    assert not [line for line in task_log if "for one pattern" in line]


def test_a_name_with_a_comma_stays_one_pattern(tmp_path):
    assert staged(tmp_path, "Smith, J/") == ["a.csv", "b.tmp", "keys.csv"]


@pytest.mark.parametrize(
    "typed", ["private,secret", "*.{tmp,bak}", "private|secret", "St.Louis,MO/"]
)
def test_a_pattern_that_may_be_several_gets_a_warning(tmp_path, task_log, typed):
    staged(tmp_path, typed)

    assert [line for line in task_log if f"exclude= takes {typed!r} for one pattern" in line]


@pytest.mark.parametrize("form", [" {}", "{} ", "\t{}\r\n", '"{}"', "'{}'", " “{}” ", "\xa0{}"])
@pytest.mark.parametrize("place", ["/data/x", "s3://bucket/x"])
def test_a_pasted_place_loses_its_space_and_quotes(tmp_path, form, place):
    stage = in_dag(tmp_path, StageData, source=FIELD, destination=FIELD)
    copy = requests(stage, form.format(place))["copy"]

    assert (copy["source"], copy["destination"]) == (place, place)


def test_a_pasted_folder_keeps_its_last_slash(tmp_path):
    (tmp_path / "a.csv").write_text("1")
    task = in_dag(tmp_path / "dags", StageData, source="../a.csv", destination=FIELD)
    TaskInstance(params={"field": f'"{tmp_path}/to/"'}).run(task)

    assert (tmp_path / "to/a.csv").read_text() == "1"


@pytest.mark.parametrize("name", ["storage", "output_uri", "checkpoint_uri"])
def test_output_under_the_dags_folder_gets_a_warning(tmp_path, task_log, name):
    plan(in_dag(tmp_path / "dags", **{name: FIELD}), "my-models")
    plan(in_dag(tmp_path / "dags", **{name: FIELD}), f"{tmp_path}/dags-models")

    (warning,) = [line for line in task_log if "lies in the DAG's folder" in line]
    assert f"{name}='{tmp_path}/dags/my-models'" in warning


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        *(("1:00:00", 3600), ("1h30", 5400), ("1H", 3600), ("1 H 30 Min", 5400), ("2w", 1209600)),
        *(("PT1H30M", 5400), ("P1DT2H", 93600), ("1 hour, 30 minutes", 5400), (" 90 ", 90)),
    ],
)
def test_durations_are_read_as_people_type_them(typed, seconds):
    assert units.parse_duration("max_runtime", typed) == seconds


@pytest.mark.parametrize(
    "typed", ["1:30", "P1M", "P", "1d12", "1h75", "1:75:00", "1ms", "-1h", "1,5h"]
)
def test_a_duration_that_could_mean_two_things_is_refused(typed):
    with pytest.raises(BadArgument, match="is not a duration"):
        units.parse_duration("max_runtime", typed)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.timedeltas(timedelta(0), timedelta(days=365)))
def test_a_timedelta_that_a_template_printed_is_the_same_duration(duration):
    parsed = units.parse_duration_or_zero("max_runtime", str(duration))

    assert parsed == pytest.approx(duration.total_seconds(), abs=1e-6)


@pytest.mark.parametrize(
    ("typed", "flag"), [(1, True), ("yes", True), ("ON ", True), ("0", False), ("No", False)]
)
def test_flags_are_read_as_people_type_them(tmp_path, typed, flag):
    assert rendered(in_dag(tmp_path, ProvisionPool, spot=FIELD), typed).arguments()["spot"] is flag


@either_rendering
def test_a_dict_may_come_as_json_text(tmp_path, native):
    typed = {"A": "{{ not a template }}", "B": True}
    task = in_dag(tmp_path, native=native, env="{{ params.field | tojson }}")

    assert rendered(task, typed).arguments()["env"] == {"A": "{{ not a template }}", "B": "True"}


def test_every_argument_that_takes_a_dict_takes_json_text(tmp_path):
    names = ["env", "secrets", "inputs", "labels", "hyperparameters", "overrides", "node_selector"]
    task = in_dag(tmp_path, **dict.fromkeys(names, FIELD))

    assert [getattr(rendered(task, ' {"a": "b"}\n'), name) for name in names] == [{"a": "b"}] * 7


def test_a_printed_dict_names_tojson_and_shows_no_value(tmp_path):
    with pytest.raises(BadArgument, match=r"env=.*\| tojson") as caught:
        rendered(in_dag(tmp_path, env=FIELD), {"TOKEN": "hunter2"})

    assert "hunter2" not in str(caught.value)


def test_a_native_dict_in_env_or_command_becomes_json(tmp_path):
    typed = {"layers": [1, 2], "bias": None}
    planned = plan(in_dag(tmp_path, native=True, command=["run", FIELD], env={"C": FIELD}), typed)

    assert json.loads(planned["command"][1]) == json.loads(planned["env"]["C"]) == typed


@pytest.mark.parametrize("name", ["command", "setup", "requirements", "code", "image_pull_secrets"])
def test_a_printed_list_is_refused_and_names_native_rendering(tmp_path, name):
    with pytest.raises(BadArgument, match=f"{name}=.*render_template_as_native_obj"):
        plan(in_dag(tmp_path, **{name: FIELD}), ["a", "b"])


@pytest.mark.parametrize(
    "script", ['[ "$A" = "b" ]', '{ echo "a"; }', "(cd a)", '("$PY" a.py --b "c")']
)
def test_shell_text_is_not_taken_for_a_printed_value(tmp_path, script):
    assert plan(in_dag(tmp_path, command=FIELD), script)["command"][-1] == script


def test_a_name_that_native_rendering_made_a_number_is_text(tmp_path):
    task = rendered(in_dag(tmp_path, native=True, namespace=FIELD), "2024")

    assert (task.namespace, task.arguments()["namespace"]) == (2024, "2024")


@pytest.mark.parametrize("make", [K8sTrainingJob, K8sTrainingJob.partial], ids=["one", "mapped"])
def test_the_kubernetes_clients_objects_are_taken_as_dicts(make):
    toleration = k8s.V1Toleration(key="gpu", operator="Exists", toleration_seconds=5)
    task = make(**LOCAL, tolerations=[toleration])
    given = vars(task) if make is K8sTrainingJob else task.expand(gpus=[1]).partial_kwargs
    kept = given["tolerations"]

    assert kept == [{"key": "gpu", "operator": "Exists", "tolerationSeconds": 5}]


def test_a_template_inside_a_kubernetes_object_is_rendered(tmp_path):
    task = in_dag(tmp_path, tolerations=[k8s.V1Toleration(key="team", value=FIELD)])

    assert rendered(task, "ml").tolerations == [{"key": "team", "value": "ml"}]


@pytest.mark.parametrize(
    ("operator", "theirs", "ours"),
    [
        (VertexTrainingJob, "project_id", "project"),
        (ProvisionPool, "batch_pool_vm_size", "machine"),
    ],
)
def test_a_stock_operators_name_in_default_args_gets_a_warning_that_names_ours(
    tmp_path, task_log, operator, theirs, ours
):
    rendered(in_dag(tmp_path, operator, default_args={theirs: "x"}, **{ours: "y"})).arguments()
    rendered(in_dag(tmp_path, operator, default_args={theirs: "x"})).arguments()

    (warning,) = [line for line in task_log if "default_args" in line]
    assert theirs in warning
    assert f"Pass {ours}=" in warning


@pytest.mark.parametrize(
    ("operator", "arguments", "says"),
    [
        (K8sTrainingJob, {"nodes": "1e6"}, "nodes=1000000 is over the limit of 10,000"),
        (SubmitBatchTask, {"nodes": "1e6", "compute": "gpu"}, "over the limit"),
        (ProvisionPool, {"min_nodes": 10**6}, "over the limit"),
        (ProvisionPool, {"min_nodes": 3, "max_nodes": 2}, "Raise it to 3"),
        (ProvisionPool, {"ssh": {"user": "me", "public_key": PUBLIC_SSH_KEY[:-8]}}, "cut short"),
    ],
)
def test_literals_that_can_never_run_warn_at_parse_time_and_fail_the_task(
    local_root, tmp_path, operator, arguments, says
):
    with pytest.warns(UserWarning, match=f"will fail.*{says}") as caught:
        task = in_dag(tmp_path, operator, **arguments)

    assert len(caught) == 1
    for attempt in (requests, run):
        with pytest.raises(BadArgument, match=says):
            attempt(task)
    assert not list(local_root.glob("jobs/*/*"))


def test_a_template_that_may_yet_resolve_it_gives_no_warning(tmp_path):
    with warnings.catch_warnings(action="error"):
        task = in_dag(tmp_path, ProvisionPool, min_nodes=3, max_nodes=FIELD)

    assert rendered(task, 4).arguments()["max_nodes"] == 4


def test_an_overrides_file_named_j2_is_rendered_by_airflow(tmp_path):
    (tmp_path / "job.yaml.j2").write_text("metadata:\n  annotations: {team: '{{ params.field }}'}")
    task = in_dag(tmp_path, native=True, conn_id="cluster", image="py", overrides="job.yaml.j2")
    (job,) = (each for each in requests(task, "ml")["items"] if each["kind"] == "Job")

    assert job["metadata"]["annotations"]["team"] == "ml"


@pytest.mark.parametrize(
    ("text", "says"), [("prams.field", "'prams' is undefined"), ("params.field + 1", "operand")]
)
def test_a_j2_file_that_cannot_be_rendered_is_refused_by_name(tmp_path, text, says):
    (tmp_path / "job.yaml.j2").write_text("a: {{ " + text + " }}")

    with pytest.raises(BadArgument, match=rf"overrides=.*job.yaml.j2.*{says}"):
        requests(in_dag(tmp_path, overrides="job.yaml.j2"))


PAST_THE_LIMITS = """
from airflow.sdk import DAG
from airflow_mltrain import Input, K8sTrainingJob
from airflow_mltrain.model.errors import BadArgument

deep, wide, circle = {}, ["x"], {}
for _ in range(1000):
    deep = {"a": deep}
for _ in range(30):
    wide = [wide] * 9
circle["a"] = circle
digits = "1" * 4_000_000
for name, value in [
    ("overrides", deep), ("overrides", {"a": wide}), ("env", circle),
    ("env", '{"a":' * 100_000 + "1" + "}" * 100_000), ("command", "x" * 5 * 2**20),
    ("storage", "://" * 10**6), ("inputs", {"a": Input("/a", include="a\\n" * 10_001)}),
    ("max_runtime", digits + "!"), ("memory", digits + "!"), ("cpus", digits + "m"),
]:
    for field in (value, "{{ params.field }}"):
        try:
            with DAG("d", render_template_as_native_obj=not isinstance(value, str)):
                task = K8sTrainingJob(task_id="t", **{name: field})
            task.render_template_fields({"params": {"field": value}, "ti": None})
            task.arguments()
        except BadArgument as error:
            print("refused", error.fault)
"""


def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory_and_time():
    refusals = [line for line in capped(PAST_THE_LIMITS).splitlines() if line.startswith("refused")]
    said = [
        *("50 levels", "100,000 items", "50 levels", "50 levels", "4 MiB", "16,384 characters"),
        *("10,000 patterns", "not a duration", "not a size", "not a number of CPUs"),
    ]

    assert len(refusals) == 2 * len(said)
    assert [line for at, line in enumerate(refusals) if said[at // 2] not in line] == []


def test_a_relative_default_storage_is_refused_before_anything_trains(local_root, monkeypatch):
    monkeypatch.setenv("AIRFLOW__MLTRAIN__STORAGE", "my-models")

    with pytest.raises(BadArgument, match=r"\[mltrain\] storage='my-models' is a relative path"):
        run(K8sTrainingJob(task_id="train", conn_id="local", command=["true"]))

    assert not local_root.exists()
