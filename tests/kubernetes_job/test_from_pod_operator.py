"""The page that moves a KubernetesPodOperator task: its table is whole, and its example trains."""

import inspect
import re
import textwrap
import uuid

import pytest
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG
from kubernetes.client import ApiClient

from airflow_mltrain import K8sTrainingJob
from tests.docs.pages import code_blocks, read, sections
from tests.kubernetes_job.rendering import by_name
from tests.support.servers import eventually

PAGE = read("from-kubernetes-pod-operator.md")
(TEMPLATE,) = code_blocks(PAGE, "yaml")
BEFORE, AFTER, POLICY = code_blocks(PAGE)
TRAINER = """
import os, sys

seen = [open(sys.argv[2]).read().strip(), *(os.environ[name] for name in ("EPOCHS", "RATE", "KEY"))]
with open(os.environ["MLTRAIN_OUTPUT_DIR"] + "/model", "w") as model:
    model.write(",".join(seen))
"""


def table():
    """From each of their arguments to those of ours."""
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", sections(PAGE, 2)["Argument by argument"], re.M)
    names = re.compile(r"`(\w+)`").findall
    return {name: names(ours) for theirs, ours in rows for name in names(theirs)}


def test_the_table_has_each_of_their_arguments_and_names_only_real_ones_of_ours():
    theirs = inspect.signature(KubernetesPodOperator.__init__).parameters.keys() - {
        "self",
        "kwargs",
    }

    assert table().keys() == theirs
    assert {name for ours in table().values() for name in ours} <= K8sTrainingJob.ARGUMENTS.keys()


def test_the_warning_for_default_args_names_what_the_table_does():
    found = {name: table()[name] for name in K8sTrainingJob.FOREIGN_NAMES}
    found["container_resources"].append("pod_template")

    assert all(K8sTrainingJob.FOREIGN_NAMES[name] in ours for name, ours in found.items())
    assert not found.keys() & K8sTrainingJob.ARGUMENTS.keys()


def their_pod(template):
    with DAG("before") as dag:
        exec(BEFORE.replace("/opt/airflow/dags/pods/gpu.yaml", str(template)), {})
    pod = dag.get_task("train").build_pod_request_obj(dry_run=True)
    return ApiClient().sanitize_for_serialization(pod)["spec"]


@pytest.mark.slow
def test_the_example_trains_under_the_cluster_policy_and_its_job_is_complete(
    kubernetes, monkeypatch, new_airflow, tmp_path
):
    namespace = f"vision-{uuid.uuid4().hex[:8]}"
    api = kubernetes.add_namespace(namespace, level="baseline")
    api.create({"kind": "ServiceAccount", "metadata": {"name": "trainer"}})
    api.create({"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"RATE": "0.1"}})
    api.create({"kind": "Secret", "metadata": {"name": "tracking"}, "stringData": {"KEY": "k"}})
    work = kubernetes.add_claim("work", namespace)
    (work / "train.py").write_text(TRAINER)
    kubernetes.connect(monkeypatch, "gpu_cluster", token=kubernetes.token_for(namespace))
    (template := tmp_path / "pods/gpu.yaml").parent.mkdir()
    template.write_text(TEMPLATE)
    task = textwrap.indent(AFTER.replace('"vision"', repr(namespace)), "    ")
    (dag := tmp_path / "moved.py").write_text(
        f'from airflow.sdk import DAG\nwith DAG("moved"):\n{task}'
    )
    airflow = new_airflow([dag, template.parent], {"AIRFLOW__MLTRAIN__POD_MUTATION_HOOK": "True"})
    (airflow.home / "config").mkdir(exist_ok=True)
    (airflow.home / "config/airflow_local_settings.py").write_text(POLICY)

    airflow.command("dags", "test", "moved")

    (model,) = work.glob("runs/**/model")
    assert model.read_text() == "cat dog,3,0.1,k"
    conditions = eventually(
        lambda: (
            (status := api.list("jobs")[0]["status"]).get("completionTime") and status["conditions"]
        )
    )
    assert {each["type"] for each in conditions} == {"SuccessCriteriaMet", "Complete"}
    (pod,) = api.list("pods")
    assert {"team": "vision", "cost-center": "moved"}.items() <= pod["metadata"]["labels"].items()
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert by_name(pod["status"]["initContainerStatuses"])["exporter"]["state"]["terminated"]
    ours, theirs = pod["spec"], their_pod(template)
    assert ours["serviceAccountName"] == theirs["serviceAccountName"]
    assert (
        ours["containers"][0]["resources"]["limits"]
        == theirs["containers"][0]["resources"]["limits"]
    )
    for field in ("volumes", "tolerations"):
        assert [each for each in theirs[field] if each not in ours[field]] == []
    for field in ("envFrom", "volumeMounts"):
        assert ours["containers"][0][field][:2] == theirs["containers"][0][field]
