"""`gpu_type`, `spot` and `secrets` are written once, and each target obeys or refuses them."""

import json

import pytest

from airflow_mltrain import Train
from airflow_mltrain.backends.vertex import machines as vertex_machines
from airflow_mltrain.model import gpus
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import AzureBatch, Kubernetes, Local, Vertex
from airflow_mltrain.testing import render, run

BATCH = {"storage": "abfs://ml/runs"}
ACCOUNT = {"service_account": "trainer@project.iam.gserviceaccount.com"}


def train(*targets, **arguments):
    usual = {"image": "python:3.12", "storage": "gs://ml/runs", "command": ["python", "t.py"]}
    return Train(task_id="train", targets=list(targets), **usual | arguments)


def request(target, **arguments):
    (requests,) = render(train(target, **arguments)).values()
    return requests


def refusal(*targets, **arguments):
    """No service is there to be reached, so it comes before any target is tried."""
    with pytest.raises(Exception, match=r"On targets\[") as caught:
        run(train(*targets, **arguments))
    return str(caught.value)


def pool(target, **arguments):
    job = request(target | BATCH | target, **arguments)["lease"]
    return job.get("pool") or job["job"]["poolInfo"]["autoPoolSpecification"]["pool"]


SPELLINGS = {
    "A100": ["a100", " A100 ", "NVIDIA A100", "nvidia-a100", "Tesla A100", "A100 SXM4"],
    "A100-40GB": ["A100 40GB", "a100-40g", "NVIDIA_TESLA_A100", "NVIDIA A100-SXM4-40GB"],
    "A100-80GB": [
        *("A100_80GB", "a100 80 GB", "A100-80G", "A100 (80GiB)", "A100-80", "A100-SXM-80GB"),
        *("NVIDIA_A100_80GB", "nvidia-a100-80gb", "NVIDIA A100 80GB PCIe"),
    ],
    "H100": ["h100", "NVIDIA H100"],
    "H100-80GB": ["NVIDIA_H100_80GB", "NVIDIA H100 80GB HBM3", "H100 PCIe", "H100 SXM 80GB"],
    "H100-94GB": ["H100 NVL"],
    "H200": ["NVIDIA_H200_141GB", "H200-141GB"],
    "T4": ["t4", "Tesla T4", "nvidia-tesla-t4", "NVIDIA_TESLA_T4", "T4 16GB"],
    "L4": ["l4", "NVIDIA_L4", "L4-24GB"],
    "A10": ["a10", "A10 24GB"],
    "A10G": ["a10g", "NVIDIA A10G", "A10G 24GB"],
    "RTX-4090": ["4090", "rtx4090", "NVIDIA GeForce RTX 4090"],
    "RTX-A6000": ["A6000"],
}


@pytest.mark.parametrize(("ours", "theirs"), SPELLINGS.items())
def test_each_way_to_write_a_gpu_comes_to_one_spelling(ours, theirs):
    assert {it: gpus.parse_type("gpu_type", it) for it in theirs} == dict.fromkeys(theirs, ours)


def test_no_name_in_the_table_leads_to_another_kind():
    for kind in gpus.KINDS:
        names = [kind.name, kind.vertex, kind.gke, *kind.products.split()]
        assert {gpus.find(name) for name in names if name} == {kind.name}


def test_the_table_has_every_gpu_of_vertex_ai():
    ours = {kind.vertex for kind in gpus.KINDS if kind.vertex}
    assert ours == set(vertex_machines._GPU_TYPES.values())


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("A1000", "Did you mean 'A100'?"),
        ("A100-60GB", "is no GPU that we know"),
        ("A100:8", "Write gpu_type='A100', gpus=8."),
        ("4x h100", "Write gpu_type='H100', gpus=4."),
        (["A100", "L4"], "is no GPU that we know"),
        (True, "We know T4, "),
    ],
)
def test_what_is_no_type_of_gpu_is_refused_when_the_dag_is_parsed(value, words):
    with pytest.raises(BadArgument) as caught:
        train(Vertex(), gpu_type=value)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("target", "gpu_type", "words"),
    [
        (Vertex(), "A10G", "Write one of T4, P4, "),
        (Vertex(machine="g2-standard-4"), "A100", "It takes 1 L4."),
        (Vertex(machine="a2-highgpu-1g"), "A100-80GB", "It takes 1 A100."),
        (AzureBatch(**BATCH), "L4", "It has T4, V100-32GB, A10, A100-40GB, A100-80GB, "),
        (AzureBatch(machine="Standard_NC4as_T4_v3", **BATCH), "A100", "has T4, and gpu_type="),
        (AzureBatch(machine="standard_nd96asr_v4", **BATCH), "A100-80GB", "has A100-40GB, and"),
        (AzureBatch(machine="Standard_D2ds_v5", **BATCH), "T4", "has no GPU"),
        (AzureBatch(machine="Standard_NV6ads_A10_v5", **BATCH), "A100", "has another GPU"),
        (AzureBatch(machine="Standard_NC4as_T4_v3", gpus=2, **BATCH), "T4", "has 1 GPU(s)"),
        (AzureBatch(machine="Standard_NC4as_T4_v3", memory="64Gi", **BATCH), "T4", "and memory="),
        (AzureBatch(gpus=8, **BATCH), "T4", "Standard_NC64as_T4_v3 has 4 GPU(s)"),
        (AzureBatch(**BATCH), "A10", "has no driver"),
        (AzureBatch(pool_overrides={"vm_size": "Standard_D2ds_v5"}, **BATCH), "T4", "-> machine="),
        (
            Kubernetes(node_selector={"cloud.google.com/gke-accelerator": "nvidia-l4"}),
            "A100",
            "node selector, which asks for L4",
        ),
        (
            Kubernetes(spot=False, node_selector={"karpenter.sh/capacity-type": "spot"}),
            "A100",
            "spot=False contradicts",
        ),
    ],
)
def test_a_type_that_a_later_target_cannot_have_is_refused_first(target, gpu_type, words):
    said = refusal(Kubernetes(), target, gpu_type=gpu_type)

    assert said.startswith("On targets[1]")
    assert words in said


@pytest.mark.parametrize(
    ("arguments", "machine", "accelerator", "count"),
    [
        ({"gpu_type": "A100"}, "a2-highgpu-1g", "NVIDIA_TESLA_A100", 1),
        ({"gpu_type": "a100 80gb", "gpus": 2}, "a2-ultragpu-2g", "NVIDIA_A100_80GB", 2),
        (
            {"gpu_type": "A100", "machine": "a2-ultragpu-4g"},
            "a2-ultragpu-4g",
            "NVIDIA_A100_80GB",
            4,
        ),
        ({"gpu_type": "H100"}, "a3-highgpu-1g", "NVIDIA_H100_80GB", 1),
        ({"gpu_type": "V100", "machine": "n1-standard-8"}, "n1-standard-8", "NVIDIA_TESLA_V100", 1),
    ],
)
def test_vertex_ai_gets_its_own_name_for_the_type(arguments, machine, accelerator, count):
    text = json.dumps(request(Vertex(**arguments)))

    assert f'"machineType": "{machine}", "acceleratorType": "{accelerator}"' in text
    assert f'"acceleratorCount": {count}' in text


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ({"gpu_type": "A100"}, "NC24ads_A100_v4"),
        ({"gpu_type": "A100", "gpus": 3}, "NC96ads_A100_v4"),
        ({"gpu_type": "A100", "gpus": 8}, "ND96asr_v4"),
        ({"gpu_type": "A100-80GB", "gpus": 8}, "ND96amsr_A100_v4"),
        ({"gpu_type": "H100"}, "NC40ads_H100_v5"),
        ({"gpu_type": "V100", "cpus": 40}, "ND40rs_v2"),
        ({"gpus": 1}, "NC4as_T4_v3"),
        ({"gpu_type": "T4", "cpus": 6}, "NC8as_T4_v3"),
        ({"gpu_type": "T4", "memory": "100Gi"}, "NC16as_T4_v3"),
        ({"cpus": 4}, "D4ds_v5"),
        ({"cpus": 4, "memory": "20Gi"}, "E4ds_v5"),
        ({"gpu_type": "A100", "machine": "Standard_NC96ads_A100_v4"}, "NC96ads_A100_v4"),
        ({"gpu_type": "B300", "machine": "Standard_ND96_B300_v9"}, "ND96_B300_v9"),
    ],
)
def test_batch_gets_the_smallest_size_that_fits_unless_one_is_named(arguments, size):
    assert pool(AzureBatch(**arguments))["vmSize"] == f"Standard_{size}"


def test_batch_has_a_size_for_each_that_the_table_lists(caplog):
    for kind in (each for each in gpus.KINDS if each.azure):
        chosen = pool(AzureBatch(gpu_type=kind.name, pool_setup="install-a-driver"))["vmSize"]
        assert chosen in kind.azure_sizes
    assert "Standard_ND96isr_H200_v5, bills for 8 GPUs" in caplog.text


def test_the_pool_of_a_batch_target_has_what_its_arguments_say(tmp_path):
    (tmp_path / "pool.yaml").write_text("displayName: nightly\n")
    target = AzureBatch(spot=True, pool_overrides=str(tmp_path / "pool.yaml"), pool_setup="ls /x")

    made = pool(target, nodes=2)

    assert (made["displayName"], made["enableInterNodeCommunication"]) == ("nightly", True)
    assert "ls /x" in made["startTask"]["commandLine"]
    assert json.loads(made["metadata"][-1]["value"])["settings"].items() >= {
        ("spot", True),
        ("max_nodes", 2),
    }


def test_a_mount_of_a_batch_target_is_known_before_its_lease_exists():
    target = AzureBatch(mounts={"/mnt/ml": "abfs://ml"}, storage="/mnt/ml/runs")

    job = json.dumps(request(target, inputs={"data": "/mnt/ml/data"})["job"])

    assert "--volume=/mnt/ml:/mnt/ml" in job
    assert "AZ_BATCH_NODE_MOUNTS_DIR" in job
    assert "is on no mount of the pool" in refusal(target | {"storage": "/mnt/other/runs"})


def test_a_target_with_no_gpus_has_no_type_either():
    assert "nvidia" not in json.dumps(request(Kubernetes(gpus=0), gpu_type="A100")).replace(
        "nvidia_gpus", ""
    )


@pytest.mark.parametrize(
    ("arguments", "limits"),
    [
        ({"gpu_type": "L4"}, {"nvidia.com/gpu": "1"}),
        ({"gpu_type": "MI300X", "gpus": 2}, {"amd.com/gpu": "2"}),
        (
            {
                "gpu_type": "L4",
                "pod_template": {
                    "spec": {
                        "containers": [
                            {"name": "t", "resources": {"limits": {"nvidia.com/gpu": 4}}}
                        ]
                    }
                },
            },
            {"nvidia.com/gpu": "4"},
        ),
    ],
)
def test_a_type_alone_asks_for_one_gpu_unless_something_else_counts_them(arguments, limits):
    (job,) = (it for it in request(Kubernetes(**arguments))["job"]["items"] if it["kind"] == "Job")

    assert job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == limits


READS = {
    "local": (Local(), ("variable", "connection")),
    "kubernetes": (Kubernetes(), ("variable", "connection", "k8s")),
    "vertex": (Vertex(**ACCOUNT), ("gsm",)),
    "azure_batch": (AzureBatch(**BATCH), ("variable", "connection")),
}


@pytest.mark.parametrize("backend", READS)
@pytest.mark.parametrize("secret", ["variable:hf", "connection:hf.password", "k8s:a/b", "gsm:hf"])
def test_a_secret_is_read_by_a_target_or_refused_before_any_is_tried(backend, secret):
    (target, kinds), secrets = READS[backend], {"HF_TOKEN": secret}
    first = Kubernetes(secrets={"HF_TOKEN": None})
    if secret.partition(":")[0] in kinds:
        assert "HF_TOKEN" in json.dumps(request(target, secrets=secrets))
        return

    said = refusal(first, target, secrets=secrets)

    assert said.startswith("On targets[1]")
    assert f"secrets['HF_TOKEN']={secret!r}" in said
    assert "give it its own secrets=" in said
    own = {"HF_TOKEN": "gsm:hf" if backend == "vertex" else "variable:hf"}
    assert render(train(first, target | {"secrets": own}, secrets=secrets))
