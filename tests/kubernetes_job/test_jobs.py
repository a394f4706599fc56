"""Jobs that run through the real control plane."""

import json
import math
import zipfile

import pytest
import yaml

from airflow_mltrain.backends.kubernetes.mounts import CSI_DRIVER
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.resources import FilesystemHandle
from airflow_mltrain.model.status import State
from tests.standins.kubernetes.images import Image
from tests.standins.kubernetes.injector import WANTS_SIDECAR
from tests.support import digits
from tests.support.servers import REPOSITORY, eventually
from tests.support.tasks import TaskInstance, is_final

OWNED = ("pods", "configmaps", "secrets", "services", "resourceclaimtemplates", "resourceclaims")


@pytest.mark.slow
def test_the_example_dag_trains_the_demo_model(kubernetes_harness, run_example, s3, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", json.dumps(s3.connection))
    bucket = s3.new_bucket()

    done = run_example("kubernetes_digits.py", conf={"storage": f"s3://{bucket}"})

    result = done.returned["train"]
    key = f"{result['output_uri']}/model.joblib".removeprefix(f"s3://{bucket}/")
    assert digits.score(bytes(s3.client(bucket).get(key).bytes())) > 0.9
    assert result["metrics"]["accuracy"] > 0.9
    assert len(kubernetes_harness.cluster.node.pods()) == 1


@pytest.mark.parametrize("exit_code", [0, 1])
def test_the_classic_job_runs_its_entrypoint_once(training, task_log, exit_code):
    entrypoint = ["sh", "-c", f"echo from the entrypoint; exit {exit_code}"]
    training.cluster.registry.images["classic:1"] = Image(entrypoint)
    classic = {
        "image": "classic:1",
        "command": None,
        "storage": None,
        "ports": [80],
        "cpus": "500m",
        "memory": "500Mi",
        "cpu_limit": "1000m",
        "memory_limit": "1Gi",
    }

    if exit_code:
        assert "exit_code: " in str(training.failure(**classic))
    else:
        assert training.run(**classic)["state"] == "succeeded"

    eventually(lambda: len(training.job()["status"].get("conditions", [])) == 2)
    spec = training.job()["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    assert not container.keys() & {"command", "args"}
    assert container["resources"] == {
        "requests": {"cpu": "500m", "memory": "500Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    }
    assert container["ports"] == [{"containerPort": 80, "protocol": "TCP"}]
    assert (spec["template"]["spec"]["restartPolicy"], spec["backoffLimit"]) == ("Never", 0)
    assert len(training.cluster.node.pods()) == task_log.count("from the entrypoint") == 1


@pytest.fixture(scope="module")
def ordinary(kubernetes_cluster):
    """A namespace with no Pod Security level, no quota, and no right to Secrets or Services."""
    return kubernetes_cluster.add_namespace("ordinary", without=["secrets", "services"])


@pytest.fixture
def in_ordinary(training, ordinary, monkeypatch):
    cluster = training.cluster
    cluster.connect(monkeypatch, token=cluster.token_for("ordinary"), namespace="ordinary")
    unset = ("storage", "security_context", "cpus", "cpu_limit", "memory", "memory_limit")
    return dict.fromkeys(unset)


def test_the_defaults_run_a_root_image_with_no_right_to_secrets_or_services(
    training, in_ordinary, ordinary, task_log
):
    training.run(command="echo trained", **in_ordinary)

    (pod,) = ordinary.list("pods")
    assert "trained" in task_log
    assert not pod["spec"]["securityContext"]
    assert "securityContext" not in pod["spec"]["containers"][0]


def test_a_missing_right_is_named_and_leaves_no_job_waiting(
    training, in_ordinary, ordinary, monkeypatch
):
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "canary-5d1e")

    with pytest.raises(Refused, match='cannot create resource "secrets"') as caught:
        training.run(secrets={"TOKEN": "variable:token"}, **in_ordinary)

    assert is_final(caught.value)
    assert "canary" not in str(caught.value)
    eventually(lambda: '"Failed"' in json.dumps(ordinary.list("jobs")[0]["status"]))


def test_requirements_install_for_a_user_who_can_write_only_to_volumes(training, tmp_path):
    wheel, info = "tiny-1-py3-none-any.whl", "tiny-1.dist-info"
    with zipfile.ZipFile(tmp_path / wheel, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 42")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")

    result = training.run(
        "import tiny; report(answer=tiny.ANSWER)",
        code=tmp_path,
        requirements=["--no-index", f"./{wheel}"],
    )

    assert result["metrics"] == {"answer": 42}


def test_a_misspelt_override_is_refused_and_nothing_is_created(training):
    with pytest.raises(Refused, match=r'unknown field "spec.template.spec.priorityClass"'):
        training.run(overrides={"spec": {"template": {"spec": {"priorityClass": "low"}}}})

    assert training.cluster.api.list("jobs") == []


@pytest.fixture(scope="module")
def device_class(kubernetes_cluster):
    common = {"apiVersion": "resource.k8s.io/v1", "metadata": {"name": "gpu.example.com"}}
    devices = {
        "driver": "gpu.example.com",
        "nodeName": kubernetes_cluster.node.name,
        "pool": {"name": "node", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"gpu-{index}"} for index in range(8)],
    }
    kubernetes_cluster.api.create({**common, "kind": "DeviceClass", "spec": {}})
    kubernetes_cluster.api.create({**common, "kind": "ResourceSlice", "spec": devices})
    return "gpu.example.com"


def test_the_scheduler_allocates_devices_of_the_class(training, device_class):
    training.submit("time.sleep(600)", device_class=device_class, gpus=2)

    pod = training.running_pod().pod

    claim_name = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    claim = training.cluster.api.get("resourceclaims", claim_name)
    given = claim["status"]["allocation"]["devices"]["results"]
    assert [(each["driver"], each["device"][:4]) for each in given] == [(device_class, "gpu-")] * 2
    assert "nvidia.com/gpu" not in pod["spec"]["containers"][0]["resources"]["limits"]


def test_secrets_are_in_secret_objects_and_nowhere_else(training, monkeypatch):
    api = training.cluster.api
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "canary-of-airflow")
    api.create({"kind": "Secret", "metadata": {"name": "hub"}, "stringData": {"key": "canary-k8s"}})

    result = training.run(
        "print(os.environ['A'], os.environ['B']); report(a=len(os.environ['A'] + os.environ['B']))",
        secrets={"A": "variable:token", "B": "k8s:hub/key"},
    )

    assert result["metrics"] == {"a": len("canary-of-airflow" + "canary-k8s")}
    assert "canary" not in json.dumps([api.list(kind) for kind in ("jobs", "pods", "configmaps")])
    assert "canary" not in training.cluster.node.pods()[0].main.log.text()


@pytest.mark.parametrize("dies_at", ["services", "secrets", "configmaps"])
def test_attaching_repairs_a_submit_that_died_halfway(training, monkeypatch, dies_at):
    class Killed(BaseException):
        pass

    def die(seconds):
        raise Killed

    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "token")
    arguments = {"nodes": 2, "secrets": {"TOKEN": "variable:token"}}
    training.cluster.proxy.drop_request(f"POST .*/{dies_at}")
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr("airflow_mltrain.model.clock.sleep", die)
        training.run(**arguments)
    eventually(lambda: len(training.cluster.node.pods()) == 2)

    assert training.run(**arguments)["state"] == "succeeded"
    assert training.job()["metadata"]["name"].endswith("-1")


def test_with_airflow_gone_the_cluster_ends_an_overdue_job_and_removes_everything(
    training, device_class, monkeypatch
):
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "token")
    monkeypatch.setattr("airflow_mltrain.model.launch.WIND_DOWN", 1)
    monkeypatch.setattr("airflow_mltrain.backends.kubernetes.manifests.KEPT_SECONDS", 1)
    api = training.cluster.api
    # A scripted container never ends by itself, like a launcher that has hung.
    training.cluster.node.scripted = True
    job = training.submit(
        max_queue_time=2,
        max_runtime=2,
        grace_period=1,
        nodes=2,
        device_class=device_class,
        secrets={"TOKEN": "variable:token"},
    )

    def kinds_left():
        names = {kind: [each["metadata"]["name"] for each in api.list(kind)] for kind in OWNED}
        return {kind for kind in OWNED if any(name.startswith(job.id) for name in names[kind])}

    eventually(lambda: kinds_left() == set(OWNED))
    eventually(lambda: not api.list("jobs") and not kinds_left(), timeout=120)
    assert not training.cluster.node.running()


def test_a_job_that_succeeded_and_was_removed_is_not_trained_again(training, task_log):
    script = "print('training ' + 'now'); report(stamp=time.time())"
    training.submit(script, overrides={"spec": {"ttlSecondsAfterFinished": 0}})
    eventually(lambda: not training.cluster.api.list("jobs"))
    (first,) = training.cluster.node.pods()

    result = training.run(script)

    assert "training now" in first.main.log.text()
    assert "training now" not in task_log
    assert result["metrics"] == json.loads(first.main.state["terminated"]["message"])["metrics"]


@pytest.mark.parametrize("nodes", [1, 2])
def test_an_injected_sidecar_neither_hangs_the_task_nor_is_left_running(training, task_log, nodes):
    script = "print('last ' + 'words'); report(loss=1)"

    result = training.run(script, labels=WANTS_SIDECAR, nodes=nodes)

    pods = training.cluster.node.pods()
    assert [run.is_running for run in pods if "mesh-proxy" in run.containers] == [False] * nodes
    assert result["metrics"] == {"loss": 1}
    assert "last words" in task_log
    training.cluster.api.delete("pods")
    assert training.run(script, labels=WANTS_SIDECAR, nodes=nodes)["metrics"] == {"loss": 1}
    assert len(training.cluster.node.pods()) == nodes


def test_a_failure_beside_an_injected_sidecar_is_still_a_failure(training):
    failure = training.failure("sys.exit(3)", labels=WANTS_SIDECAR)

    assert failure.reason == "exit_code"
    assert not training.cluster.node.pods()[0].is_running


def test_a_queued_job_starts_only_when_its_queue_admits_it(training, task_log):
    task = training.start(queue_name="gpus")
    eventually(lambda: any("Kueue" in line and "'gpus'" in line for line in task_log))
    metadata = training.job()["metadata"]
    assert metadata["labels"]["kueue.x-k8s.io/queue-name"] == "gpus"
    assert training.cluster.api.list("pods") == []

    training.cluster.api.patch("jobs", metadata["name"], {"spec": {"suspend": False}})

    assert task.result(60)["state"] == "succeeded"


def test_a_job_that_is_cancelled_in_its_queue_never_gets_a_pod(training):
    failure = training.failure(queue_name="gpus", max_queue_time=1)

    assert failure.reason == "quota"
    assert '"Failed"' in json.dumps(training.job()["status"])
    assert training.cluster.node.pods() == []


def test_one_list_serves_any_number_of_waiting_jobs(training):
    cluster, backend = training.cluster, training.backend
    cluster.node.scripted = True

    def requests_with(more):
        for index in range(more):
            training.instance = TaskInstance()
            job = training.submit(node_selector={"pool": "none"} if index % 2 else None)
        eventually(lambda: len(cluster.node.running()) * 2 == len(cluster.api.list("jobs")))
        cluster.proxy.requests.clear()
        states = [each.state for each in backend.statuses(job.scope)]
        assert states.count(State.QUEUED) >= len(states) / 2
        return len(states), cluster.proxy.count()

    (few, for_few), (many, for_many) = requests_with(2), requests_with(20)

    assert (few, many) == (2, 22)
    assert max(for_few, for_many) <= 4


def test_a_lost_reply_to_the_create_makes_no_second_job(training):
    training.cluster.proxy.drop_reply("POST .*/jobs")

    assert training.run()["state"] == "succeeded"
    assert len(training.cluster.api.list("jobs")) == len(training.cluster.node.pods()) == 1


@pytest.mark.parametrize("fault", [429, 503, "hang"])
def test_an_outage_fails_no_healthy_training(training, task_log, monkeypatch, fault):
    monkeypatch.setattr("airflow_mltrain.backends.kubernetes.api.TIMEOUT", 2)
    proxy = training.cluster.proxy
    training.cluster.node.scripted = True
    task = training.start(launcher=False, storage=None)
    pod = training.running_pod()

    if fault == "hang":
        proxy.hang(times=math.inf)
    else:
        proxy.fail(fault, times=math.inf, retry_after=1)
    eventually(lambda: any("cannot answer now" in line for line in task_log))
    pod.main.finish()
    proxy.heal()

    assert task.result(60)["state"] == "succeeded"


def test_a_lustre_file_system_is_mounted_and_its_inputs_are_read_in_place(training):
    cluster = training.cluster
    lustre = cluster.shared_folder()
    (lustre / "rows.csv").write_text("1,2")
    cluster.node.csi_folders[CSI_DRIVER] = lambda found: {"10.0.0.4": lustre}[
        found["mgs-ip-address"]
    ]
    paths = {"mount_path": "/mnt/lustre", "data_path": "/mnt/lustre"}
    handle = FilesystemHandle(name="fs", id="/fs", address="10.0.0.4", capacity_tib=4, **paths)
    arguments = {"volumes": [handle.to_json()], "inputs": {"data": "/mnt/lustre/rows.csv"}}
    script = "data = os.environ['MLTRAIN_INPUT_DATA']; report(at=data, rows=open(data).read())"
    with pytest.raises(Refused, match='cannot create resource "persistentvolumes"'):
        training.run(script, **arguments)
    assert cluster.api.list("jobs") == []
    for rule in yaml.safe_load_all((REPOSITORY / "deploy/kubernetes/lustre-rbac.yaml").read_text()):
        cluster.api.create(rule)

    for _ in range(2):
        training.instance = TaskInstance()
        metrics = training.run(script, **arguments)["metrics"]
        assert metrics == {"at": str(lustre / "rows.csv"), "rows": "1,2"}

    assert len(cluster.api.list("persistentvolumes", "mltrain-filesystem=fs")) == 1
