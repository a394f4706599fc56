"""The real scheduler keeps a target's pod to its `gpu_type` and its `spot`."""

import pytest
import yaml

from airflow_mltrain import Train, TrainingFailed, backends
from airflow_mltrain.backends.kubernetes import affinity, survey
from airflow_mltrain.backends.kubernetes.nodes import Platform
from airflow_mltrain.lifecycle.submit import submit_or_attach
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import Kubernetes
from airflow_mltrain.testing import run
from tests.standins.kubernetes import autoscaler
from tests.standins.kubernetes.api import pod_event
from tests.standins.kubernetes.cluster import ADMITTED, NAMESPACE
from tests.support.servers import REPOSITORY, eventually
from tests.support.tasks import TaskInstance

GKE_GPU, GKE_SPOT = "cloud.google.com/gke-accelerator", "cloud.google.com/gke-spot"
AKS_SPOT, CAPACITY = "kubernetes.azure.com/scalesetpriority", "karpenter.sh/capacity-type"
MACHINE, PRODUCT = "node.kubernetes.io/instance-type", "nvidia.com/gpu.product"
OF_EKS = "eks.amazonaws.com/capacityType"
# Only what an autoscaler knows of a pool with no node, but for the last three.
NODES = {
    "gke-a100": {GKE_GPU: "nvidia-tesla-a100"},
    "gke-a100-80": {GKE_GPU: "nvidia-a100-80gb", "zone": "b"},
    "gke-a100-spot": {GKE_GPU: "nvidia-tesla-a100", GKE_SPOT: "true"},
    "gke-l4": {GKE_GPU: "nvidia-l4"},
    "eks-a100": {MACHINE: "p4d.24xlarge", OF_EKS: "ON_DEMAND", "zone": "a"},
    "eks-a100-spot": {MACHINE: "p4d.24xlarge", OF_EKS: "SPOT"},
    "karpenter-a100-80": {MACHINE: "p4de.24xlarge", CAPACITY: "on-demand"},
    "karpenter-a100-spot": {MACHINE: "p4d.24xlarge", CAPACITY: "spot"},
    "aks-a100-80": {MACHINE: "Standard_NC24ads_A100_v4"},
    "aks-a100-80-spot": {MACHINE: "Standard_NC24ads_A100_v4", AKS_SPOT: "spot"},
    "auto-l4": {"eks.amazonaws.com/instance-gpu-name": "l4", CAPACITY: "reserved", "zone": "a"},
    "own-a100-80": {PRODUCT: "NVIDIA-A100-80GB-PCIe"},
    "own-mig": {PRODUCT: "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"},
}
TAINTS = {
    "gke-a100-spot": {GKE_SPOT: "true"},
    "aks-a100-80": {"sku": "gpu"},
    "aks-a100-80-spot": {"sku": "gpu", AKS_SPOT: "spot"},
}
IN_TWO_ZONES = {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [
                {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
                for zone in "ab"
            ]
        }
    }
}


def train(**target):
    own = {name: ADMITTED[name] for name in ("cpu_limit", "memory_limit", "security_context")}
    shared = {name: value for name, value in ADMITTED.items() if name not in own}
    shared |= {"max_queue_time": target.pop("max_queue_time", None), "poll_interval": 0.2}
    listed = [Kubernetes(**own, **target)]
    return Train(task_id="train", targets=listed, command=["true"], launcher=False, **shared)


def spec_of(**target):
    context = TaskInstance().context(train(**target))
    return context["task"].job_spec(context)


def submit(**target):

    return submit_or_attach(spec_of(**target), None).job


@pytest.fixture
def idle_nodes(kubernetes):
    """They run nothing, and each has room for one GPU."""
    api, room = kubernetes.api, {"cpu": "8", "memory": "8Gi", "pods": "9", "nvidia.com/gpu": "1"}
    for name, labels in NODES.items():
        status = {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]}
        api.create({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
        taints = {"nvidia.com/gpu": "present", **TAINTS.get(name, {})}.items()
        taints = [{"key": key, "value": value, "effect": "NoSchedule"} for key, value in taints]
        api.patch("nodes", name, {"spec": {"taints": taints}})
    api.patch("nodes", "node", {"spec": {"unschedulable": True}})
    yield
    api.patch("nodes", "node", {"spec": {"unschedulable": None}})
    for name in NODES:
        api.delete("nodes", name)


def nodes_that_take(cluster, job):
    """Fill the cluster with copies of the Job's pod, until the scheduler has no place for one."""
    api, taken = cluster.api, set()
    spec = api.get("jobs", job.id)["spec"]["template"]["spec"]

    def settled():
        pods = api.list("pods")
        return pods and all(pod["status"].get("conditions") for pod in pods) and pods

    while all(names := [pod["spec"].get("nodeName") for pod in eventually(settled)]):
        api.create({"kind": "Pod", "metadata": {"generateName": "copy-"}, "spec": spec})
    taken.update(filter(None, names))
    api.delete("jobs")
    api.delete("pods", gracePeriodSeconds=0)
    eventually(lambda: not api.list("pods"))
    return taken


def named(*words, without=()):
    return {
        name
        for name in NODES
        if all(word in name for word in words) and not any(word in name for word in without)
    }


def test_a_pod_gets_exactly_the_nodes_of_its_type_and_its_spot(kubernetes, idle_nodes):
    own_zones = {"pod_template": {"spec": {"affinity": IN_TWO_ZONES}}}
    cases = [
        ({"gpu_type": "A100", "spot": False}, named("a100", without=["spot"])),
        ({"gpu_type": "A100", "spot": True}, named("a100", "spot")),
        ({"gpu_type": "A100-80GB"}, named("a100-80", without=["spot"])),
        ({"gpu_type": "A100-40GB"}, named("a100", without=["-80", "gke-a100-spot"])),
        ({"gpu_type": "L4"}, named("l4")),
        ({"gpu_type": "A100", **own_zones}, {"eks-a100", "gke-a100-80"}),
        ({"gpu_type": "A100", "node_selector": {"zone": "a"}}, {"eks-a100"}),
        ({"gpus": 1, "spot": True}, named("spot", without=["aks"])),
    ]

    found = [nodes_that_take(kubernetes, submit(**target)) for target, _ in cases]

    assert found == [expected for _, expected in cases]
    assert not kubernetes.proxy.count("/nodes")


@pytest.fixture
def serve(kubernetes):
    """Gives the cluster one of a platform's own kinds."""
    path, made = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", []

    def add(group, plural):
        schema = {"openAPIV3Schema": {"type": "object"}}
        versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        names = {"plural": plural, "kind": plural.title()}
        spec = {"group": group, "scope": "Cluster", "names": names, "versions": versions}
        made.append(f"{plural}.{group}")
        kubernetes.api.call("POST", path, json={"metadata": {"name": made[-1]}, "spec": spec})
        eventually(lambda: kubernetes.api.http.get(f"/apis/{group}/v1").is_success)

    yield add
    for name in made:
        kubernetes.api.call("DELETE", f"{path}/{name}")
        group = name.partition(".")[2]
        eventually(lambda at=group: not kubernetes.api.http.get(f"/apis/{at}/v1").is_success)


def keys_of(pod):
    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    rules = (it for term in terms.get("nodeSelectorTerms", ()) for it in term["matchExpressions"])
    return {each["key"] for each in rules}


def test_autopilot_gets_a_selector_and_no_label_that_it_forbids(kubernetes, serve):
    serve("auto.gke.io", "allowlistedworkloads")

    job = kubernetes.api.get("jobs", submit(gpu_type="A100", spot=True).id)

    pod, metadata = job["spec"]["template"]["spec"], job["spec"]["template"]["metadata"]
    assert pod["nodeSelector"] == {GKE_GPU: "nvidia-tesla-a100", GKE_SPOT: "true"}
    assert not keys_of(pod)
    assert "cluster-autoscaler.kubernetes.io/safe-to-evict" not in metadata["annotations"]
    with pytest.raises(BadArgument, match=r"is not a GPU of GKE\. It has T4, "):
        backends.for_jobs("kubernetes", "kubernetes_default").check_pool(
            spec_of(gpu_type="A10G"), None
        )


def test_auto_mode_is_sure_without_the_label_that_it_forbids(kubernetes, serve, idle_nodes):
    serve("eks.amazonaws.com", "nodeclasses")

    job = submit(gpu_type="A100", spot=False)

    assert OF_EKS not in keys_of(kubernetes.api.get("jobs", job.id)["spec"]["template"]["spec"])
    assert nodes_that_take(kubernetes, job) == {"karpenter-a100-80"}


@pytest.mark.parametrize(
    ("target", "selector", "keys"),
    [
        ({"gpu_type": "L4", "spot": True}, {GKE_GPU: "nvidia-l4", GKE_SPOT: "true"}, set()),
        ({"gpu_type": "A100"}, None, {GKE_GPU}),
        ({"spot": False}, None, {GKE_SPOT, "cloud.google.com/gke-preemptible"}),
        ({}, None, set()),
    ],
)
def test_gke_gets_only_its_own_labels(target, selector, keys):
    pod = affinity.narrowed({}, spec_of(**target), Platform.GKE)

    assert (pod.get("nodeSelector"), keys_of(pod)) == (selector, keys)


def test_a_selector_that_settles_the_type_is_left_as_it_is():
    pod = {"nodeSelector": {GKE_GPU: "nvidia-a100-80gb"}}

    assert affinity.narrowed(pod, spec_of(gpu_type="A100"), Platform.AUTOPILOT) == pod


@pytest.fixture
def may_list_nodes(kubernetes):
    manifests = list(
        yaml.safe_load_all((REPOSITORY / "deploy/kubernetes/nodes-rbac.yaml").read_text())
    )
    assert manifests[1]["subjects"][0]["namespace"] == NAMESPACE
    for each in manifests:
        kubernetes.api.create(each)
    yield
    for each in manifests:
        kubernetes.api.delete(f"{each['kind'].lower()}s", each["metadata"]["name"])


def test_a_type_that_no_node_has_says_which_there_are(kubernetes, may_list_nodes, idle_nodes):
    with pytest.raises(TrainingFailed) as failure:
        run(train(gpu_type="H100", max_queue_time=6))

    assert failure.value.reason == "no_capacity"
    assert "No node has gpu_type='H100' now." in str(failure.value)
    assert "A100-40GB (spot), A100-80GB, A100-80GB (spot), L4, NVIDIA-A100-SXM4-40GB-MIG" in str(
        failure.value
    )
    assert kubernetes.proxy.count("GET /api/v1/nodes") == 1
    api = backends.for_jobs("kubernetes", "kubernetes_default")._api({})
    assert survey.shortage(api, "L4", None) == ""
    assert "No node has gpu_type='L4' with spot=True" in survey.shortage(api, "L4", True)


def test_with_no_right_to_list_nodes_a_pod_waits_for_a_pool_to_grow(training):
    cluster, job = training.cluster, submit(gpu_type="T4", spot=True)
    for _ in range(3):
        waiting = training.status_once(job, lambda status: "didn't match" in status.detail)

    cluster.add_node("new", labels={MACHINE: "g4dn.xlarge", OF_EKS: "SPOT"})

    assert training.final_status(job).state == "succeeded"
    assert (waiting.failure, "No node has" in waiting.detail) == (None, False)
    assert cluster.proxy.count("GET /api/v1/nodes") == 1


def test_a_node_is_coming_from_the_autoscalers_yes_until_its_no(training, skip_time):
    cluster, job = training.cluster, submit(gpu_type="T4")
    pod = autoscaler.unschedulable_pod(cluster)

    def is_coming_after(reason, source):
        event = pod_event(pod, "Normal", reason, "Some words.")
        cluster.api.create(event | {"source": {"component": source}})
        return training.backend.status(job).has_nodes_coming

    assert not training.backend.status(job).has_nodes_coming
    assert is_coming_after("TriggeredScaleUp", "cluster-autoscaler")
    assert is_coming_after("FailedScheduling", "default-scheduler")
    assert not is_coming_after("FailedScaleUp", "cluster-autoscaler")
    assert is_coming_after("Nominated", "karpenter")
    assert not is_coming_after("FailedScheduling", "karpenter")
    assert is_coming_after("Nominated", "karpenter")
    skip_time(1300)
    assert not training.backend.status(job).has_nodes_coming
