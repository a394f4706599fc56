"""The manual's JSON, YAML, TOML and ignore files are given to the code that reads them."""

import json
import sys
import tomllib
import uuid

import yaml

from airflow_mltrain import backends
from airflow_mltrain.config import settings
from airflow_mltrain.storage.google_session import Session
from airflow_mltrain.testing import render
from tests.cli.conftest import mltrain  # noqa: F401
from tests.docs.pages import PAGES, blocks, code_blocks, read
from tests.docs.test_examples import execute
from tests.shipping.files import shipped, write
from tests.support.servers import REPOSITORY

SLURM = """
from airflow_mltrain.backends.description import Description
DESCRIPTION = Description(title="Slurm", backend="mltrain_slurm:Backend")
"""


def examples(page, language):
    return code_blocks(read(page), language)


def test_no_configuration_example_is_without_a_test():
    found = [
        (page.name, language)
        for page in PAGES
        for language in ("json", "yaml", "yml", "toml", "ini")
        for _ in blocks(page, language)
    ]

    assert found == [
        ("from-kubernetes-pod-operator.md", "yaml"),  # In kubernetes_job/test_from_pod_operator.py.
        *[("managed-airflow.md", "yaml")] * 2,
        ("new-backend.md", "toml"),
        ("train.md", "json"),
        ("vertex.md", "json"),
    ]


def test_train_takes_the_list_of_targets_from_a_variable():
    (targets,) = examples("train.md", "json")
    (block,) = [each for each in examples("train.md", "python") if "var.value.gpu_targets" in each]
    task = execute(REPOSITORY / "docs/train.md", block).get_task("train")

    requests = render(
        task, variables={"gpu_targets": targets}, image="python:3.12-slim", storage="s3://ml/runs"
    )

    assert list(requests) == [
        f"targets[{index}] (Kubernetes, {target['conn_id']})"
        for index, target in enumerate(json.loads(targets))
    ]
    assert all('"kind": "Job"' in json.dumps(each) for each in requests.values())


def test_a_google_connection_takes_the_private_endpoints(vertex, monkeypatch):
    (extra,) = examples("vertex.md", "json")
    connection = vertex.connection()
    connection["extra"] = {"keyfile_dict": connection["extra"]["keyfile_dict"], **json.loads(extra)}
    monkeypatch.setenv("AIRFLOW_CONN_PRIVATE", json.dumps(connection))

    session = Session("private")

    found = [session.own_endpoint(name) for name in ("aiplatform", "storage", "logging")]
    assert found == ["https://HOST", "https://HOST", None]


def apply_helm_values(monkeypatch):
    """As the chart does, but with variables for airflow.cfg. Give the `[mltrain]` section."""
    values = yaml.safe_load(examples("managed-airflow.md", "yaml")[0])
    for section, options in values["config"].items():
        for name, value in options.items():
            monkeypatch.setenv(f"AIRFLOW__{section}__{name}".upper(), value)
    for variable in values["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    return values["config"][settings.SECTION]


def test_the_helm_values_are_settings_of_ours(monkeypatch):
    given = apply_helm_values(monkeypatch)

    assert given.keys() <= settings.SETTINGS.keys()
    assert {name: settings.get(name) for name in given} == given
    assert settings.deployment() == "ml-prod"


def test_the_helm_connection_and_role_binding_let_both_accounts_train(
    kubernetes,
    mltrain,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    subjects = yaml.safe_load(examples("managed-airflow.md", "yaml")[1])
    *_, binding = yaml.safe_load_all((REPOSITORY / "deploy/kubernetes/rbac.yaml").read_text())
    # The test cluster has the rest of that file in the namespace `training`.
    kubernetes.api.create(binding | subjects | {"metadata": {"name": f"helm-{uuid.uuid4().hex}"}})
    release = kubernetes.add_namespace("airflow")
    apply_helm_values(monkeypatch)
    # What Kubernetes gives a pod.
    sdk, plane = "kubernetes.config.incluster_config", kubernetes.plane
    monkeypatch.setattr(f"{sdk}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(f"{sdk}.SERVICE_CERT_FILENAME", str(plane.identity.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])

    for account, exits in [("airflow-worker", 0), ("airflow-triggerer", 0), ("unbound", 1)]:
        release.create({"kind": "ServiceAccount", "metadata": {"name": account}})
        (tmp_path / "token").write_text(kubernetes.token_for("airflow", account))
        backends.forget()

        doctor = "doctor --json --conn-id kubernetes_default --storage pvc://shared/runs"
        checks = {each["subject"]: each for each in mltrain(doctor, exits=exits).json}

        assert checks["permissions"]["passed"] is (exits == 0)


def test_a_package_with_the_guides_entry_point_adds_its_backend(add_to_path, tmp_path):
    (text,) = examples("new-backend.md", "toml")
    ((group, points),) = tomllib.loads(text)["project"]["entry-points"].items()
    ((name, target),) = points.items()
    module = target.partition(":")[0]
    files = {
        f"{module}.py": SLURM,
        f"{module}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n",
        f"{module}-1.dist-info/entry_points.txt": f"[{group}]\n{name} = {target}\n",
    }
    add_to_path(write(tmp_path, files))

    try:
        assert backends.describe(name).title == "Slurm"
    finally:
        sys.modules.pop(module, None)


def test_the_ignore_file_leaves_out_secrets_and_runs_but_not_the_public_key(tmp_path):
    (patterns,) = examples("your-script.md", "text")
    kept = {"train.py", "public.pem", "keys/public.pem", "wandb.py"}
    left_out = {".env", ".env.local", "key.pem", "keys/key.pem", "wandb/run-1/events"}

    write(tmp_path, {".mltrainignore": patterns, **dict.fromkeys(kept | left_out, "")})

    assert shipped(tmp_path) == kept
