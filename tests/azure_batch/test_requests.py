"""What is sent for each argument, and what is refused before anything is sent."""

import json
import os

import pytest
from airflow.sdk import DAG

from airflow_mltrain import ProvisionPool, SubmitBatchTask
from airflow_mltrain.model.errors import BadArgument
from tests.azure_batch.runs import Run, only
from tests.standins.azure_batch import admission
from tests.support.keys import PUBLIC_SSH_KEY

GALLERY = "/subscriptions/0/resourceGroups/ml/providers/Microsoft.Compute/galleries/ml/images/cuda"


def pool_of(operator):
    job = Run().render(operator)["job"]
    admission.check_shape(job, "BatchJobCreateOptions")
    return job["poolInfo"]["autoPoolSpecification"]["pool"]


def render_pool(**arguments):
    return pool_of(ProvisionPool(task_id="pool", **arguments))


def render_task(**arguments):
    defaults = {"task_id": "train", "compute": "gpu", "command": ["python", "train.py"]}
    task = Run().render(SubmitBatchTask(**{**defaults, **arguments}))["task"]
    admission.check_shape(task, "BatchTaskCreateOptions")
    return task


@pytest.mark.parametrize(
    "image",
    [
        "Canonical:UbuntuServer:18.04-LTS",
        "Ubuntu 18.04",
        {"publisher": "canonical", "offer": "ubuntuserver", "sku": "18_04-lts-gen2"},
    ],
)
def test_ubuntu_18_04_is_refused_with_a_current_image(image):
    with pytest.raises(BadArgument, match=r"retired\. Use 'microsoft-dsvm:ubuntu-hpc:2404'"):
        render_pool(os_image=image)


@pytest.mark.parametrize(
    ("arguments", "agent"),
    [
        ({"machine": "Standard_NC24ads_A100_v4"}, "ubuntu 24.04"),
        ({"machine": "STANDARD_D2_V2"}, "ubuntu 22.04"),
        ({"os_image": "AlmaLinux:almalinux-x86_64:9-gen2:latest"}, "el 9"),
        ({"os_image": GALLERY}, "ubuntu 24.04"),
        ({"os_image": {"id": GALLERY, "node_agent": "batch.node.el 9"}}, "el 9"),
    ],
)
def test_the_node_agent_fits_the_image(batch, azure_management, monkeypatch, arguments, agent):
    with_identity = azure_management.connection(account_url=batch.join(azure_management))
    monkeypatch.setenv("AIRFLOW_CONN_AZURE_BATCH_DEFAULT", with_identity)
    batch.page_size = 2

    Run().provision(**arguments)

    machine = only(batch.pools).body["virtualMachineConfiguration"]
    assert machine["nodeAgentSKUId"] == f"batch.node.{agent}"


@pytest.mark.parametrize(
    "arguments",
    [
        {"os_image": "nobody:nothing:1"},
        {"os_image": "microsoftwindowsserver:windowsserver:2022-datacenter"},
        {"os_image": "canonical:ubuntu-24_04-lts:server", "containers": True},
    ],
)
def test_an_image_that_the_account_cannot_use_is_refused_with_some_that_it_can(batch, arguments):
    with pytest.raises(BadArgument, match="These are: microsoft-dsvm:ubuntu-hpc:2404, "):
        Run().provision(**arguments)

    assert batch.jobs == {}


def test_a_pool_renders_with_no_connection_and_no_secret():
    pool = render_pool(
        disk="256Gi",
        subnet="/subscriptions/0/virtualNetworks/ml/subnets/nodes",
        ssh={"user": "ada", "password": "variable:ssh", "allow_from": "192.0.2.0/24"},
        mounts={"/mnt/data": "abfs://data"},
        registry_conn_id="acr",
        overrides={"virtualMachineConfiguration": {"osDisk": {"caching": "readonly"}}},
    )

    machine, network = pool["virtualMachineConfiguration"], pool["networkConfiguration"]
    assert machine["osDisk"] == {"diskSizeGB": 256, "caching": "readonly"}
    assert only(pool["userAccounts"])["password"] == "<variable:ssh>"
    assert only(only(pool["mountConfiguration"]))["accountKey"] == "<secret>"
    registry = only(machine["containerConfiguration"]["containerRegistries"])
    assert registry["password"] == "<connection:acr.password>"
    assert network["subnetId"].endswith("/subnets/nodes")
    rules = only(network["endpointConfiguration"]["inboundNATPools"])["networkSecurityGroupRules"]
    assert [(rule["access"], rule["sourceAddressPrefix"]) for rule in rules] == [
        ("allow", "192.0.2.0/24"),
        ("deny", "*"),
    ]


@pytest.mark.parametrize(
    ("add_task", "expected"),
    [
        (lambda **given: SubmitBatchTask(**given), False),
        (lambda **given: SubmitBatchTask(image="a", **given), True),
        (lambda **given: SubmitBatchTask.partial(image="a", **given).expand(env=[{}]), True),
        (lambda **given: SubmitBatchTask.partial(**given).expand(image=["a"]), True),
        (lambda **given: SubmitBatchTask.partial(**given).expand_kwargs([{"image": "a"}]), True),
    ],
)
def test_a_pool_takes_containers_if_its_tasks_have_an_image(add_task, expected):
    with DAG("train"):
        pool = ProvisionPool(task_id="pool")
        add_task(task_id="train", compute=pool.output, command="true")
        pool >> SubmitBatchTask(task_id="elsewhere", compute="other", image="b")

    assert ("containerConfiguration" in pool_of(pool)["virtualMachineConfiguration"]) == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"machine": "n1-standard-4"}, "Azure VM size"),
        ({"os_image": "ubuntu"}, "is not an image"),
        ({"os_image": "/subscriptions/0/providers/Microsoft.Compute/images/old"}, "gallery"),
        ({"nodes_per_job": 2, "slots_per_node": 2}, "whole nodes"),
        ({"subnet": "default"}, "subnet's ID"),
        ({"storage": "s3://bucket"}, "out of reach"),
        ({"storage": "/data/runs"}, "lost with the node"),
        ({"storage": "abfs://runs@a.dfs.core.windows.net?sig=canary"}, "XCom"),
        ({"overrides": {"targetDedicatedNodes": 100}}, "min_nodes="),
        ({"overrides": {"properties": {"nodeSetup": {}}}}, "setup="),
        ({"ssh": {"user": "ada"}}, "public_key or password"),
        ({"ssh": {"user": "a; reboot", "public_key": PUBLIC_SSH_KEY}}, "name for a new user"),
        ({"ssh": {"user": "ada", "password": "canary"}}, "reference to a secret"),
        ({"ssh": {"user": "ada", "public_key": "-----BEGIN PRIVATE KEY-----canary"}}, ".pub file"),
        ({"mounts": "abfs://data"}, "is not a mount"),
        ({"mounts": {"/mnt/a": {"source": "abfs://data", "key": "canary"}}}, "is not a mount"),
        ({"mounts": {"/mnt/a": "abfs://data/part"}}, "whole share or container"),
        ({"mounts": {"/mnt/a": "smb://ada:canary@nas/data"}}, "mounts="),
        ({"mounts": {"/mnt/a": "smb://nas/data"}}, "needs a conn_id"),
        ({"mounts": {"/mnt": "abfs://data"}}, "not a place to mount"),
        ({"mounts": {"/mnt/a b": "abfs://data"}}, "not a place to mount"),
        ({"mounts": {"/mnt/a": "abfs://a", "/mnt/a/": "abfs://b"}}, "two at one path"),
        ({"mounts": {f"m{n}": "abfs://data" for n in range(11)}}, "the 10"),
    ],
)
def test_a_bad_pool_argument_is_refused_with_its_fix_and_no_secret(arguments, words):
    with pytest.raises(BadArgument, match=words) as caught:
        render_pool(**arguments)

    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_public_key_is_read_as_windows_saves_it(tmp_path, encoding):
    file = tmp_path / "key.pub"
    file.write_text(f"{PUBLIC_SSH_KEY}\n", encoding, newline="\r\n")

    from_file = render_pool(ssh={"user": "ada", "public_key": str(file)})

    assert from_file == render_pool(ssh={"user": "ada", "public_key": PUBLIC_SSH_KEY})


def test_a_container_gets_its_limits_and_shared_memory_and_batch_adds_the_gpus():
    def options(**more):
        return render_task(image="pytorch", gpus=4, **more)["containerSettings"][
            "containerRunOptions"
        ]

    assert "--shm-size=1024g" in options()
    assert "--gpus" not in options()
    assert {"--cpus=0.5", f"--memory={2**34}", f"--shm-size={2**34}", "--network=host"} <= set(
        options(cpus="500m", memory="16Gi", nodes=2).split()
    )


def test_a_task_renders_with_no_connection_and_no_signature():
    task = render_task(
        storage="abfs://runs",
        secrets={"TOKEN": "variable:token"},
        inputs={
            "web": "https://example.org/data.tar?token=canary",
            "blob": "https://a.blob.core.windows.net/data/x?sv=1&sig=canary",
        },
    )

    assert "canary" not in json.dumps(task)
    assert {"name": "TOKEN", "value": "<variable:token>"} in task["environmentSettings"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"inputs": {"data": "gs://bucket/data"}}, "StageData"),
        ({"output_uri": "s3://bucket/model"}, "out of reach"),
        ({"secrets": {"TOKEN": "k8s:secret/key"}}, "cannot be read on Azure Batch"),
        ({"overrides": {"constraints": {"maxTaskRetryCount": -1}}}, "cannot be overridden"),
        ({"env": {"TEXT": "x" * 200_000}}, "TEXT.* over 131,071. Put long text in a file"),
        ({"env": dict.fromkeys("AB", "x" * 100_000)}, "too long"),
    ],
)
def test_a_bad_task_argument_is_refused_with_its_fix(arguments, words):
    with pytest.raises(BadArgument, match=words):
        render_task(**arguments)


def test_large_code_needs_storage(tmp_path):
    (tmp_path / "weights").write_bytes(os.urandom(300_000))

    with pytest.raises(BadArgument, match="Blob Storage to carry code"):
        render_task(code=tmp_path)
    assert len(render_task(code=tmp_path, storage="abfs://runs")["resourceFiles"]) == 2
