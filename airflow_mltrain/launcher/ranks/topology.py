"""Finds out from its variables which rank this node is, and where rank 0 is."""

from __future__ import annotations

import json
from typing import Mapping, NamedTuple, Sequence

from ..failure import Failure
from ..protocol.plan import Plan


class Topology(NamedTuple):
    rank: int | None
    """None where the service names only the master, which then hands out the other ranks."""
    master: str


def find_topology(plan: Plan, env: Mapping[str, str]) -> Topology:
    if plan.nodes == 1:
        return Topology(0, "127.0.0.1")
    try:
        topology = _from_variables(plan, env)
    except (LookupError, ValueError, TypeError) as error:
        message = f"This node cannot tell its rank among {plan.nodes}: {error!r} in its variables."
        raise Failure("setup_failed", message, retryable=False) from None
    if not 0 <= (topology.rank or 0) < plan.nodes:
        message = f"This node has rank {topology.rank}, in a job of {plan.nodes} nodes."
        raise Failure("setup_failed", message, retryable=False)
    return topology


def rank_variables(plan: Plan, hosts: Sequence[str], rank: int) -> dict[str, str]:
    ours = {
        "MLTRAIN_NUM_NODES": str(plan.nodes),
        "MLTRAIN_NODE_RANK": str(rank),
        "MLTRAIN_HOSTS": ",".join(hosts),
    }
    return {**ours, **_torch_variables(plan, hosts[0], rank)}


def _torch_variables(plan: Plan, master: str, rank: int) -> dict[str, str]:
    """`torchrun` reads each of its options from `PET_<OPTION>`."""
    per_node = {"PET_NPROC_PER_NODE": str(max(1, plan.gpus))}
    if plan.nodes == 1:
        return per_node if plan.gpus > 1 else {}
    rendezvous = {
        "MASTER_ADDR": master,
        "MASTER_PORT": str(plan.master_port),
        "NODE_RANK": str(rank),
    }
    options = {f"PET_{name}": value for name, value in rendezvous.items()}
    return {**rendezvous, **options, **per_node, "PET_NNODES": str(plan.nodes)}


def _from_variables(plan: Plan, env: Mapping[str, str]) -> Topology:
    if plan.cluster_spec_env:
        return _from_cluster_spec(env[plan.cluster_spec_env])
    if plan.is_master_env:
        is_master = env[plan.is_master_env].lower() == "true"
        return Topology(0 if is_master else None, _host(env[plan.master_env]))
    return Topology(int(env[plan.rank_env]), env[plan.master_env])


def _from_cluster_spec(text: str) -> Topology:
    spec = json.loads(text)
    pools, task = spec["cluster"], spec["task"]
    # Further pools are parameter servers and evaluators, which have no rank.
    first_rank = {"workerpool0": 0, "chief": 0, "master": 0, "workerpool1": 1, "worker": 1}
    primary = next((pool for pool in pools if first_rank.get(pool) == 0), "workerpool0")
    return Topology(first_rank[task["type"]] + int(task["index"]), _host(pools[primary][0]))


def _host(address: str) -> str:
    return (address.rpartition(":")[0] or address).strip("[]")
