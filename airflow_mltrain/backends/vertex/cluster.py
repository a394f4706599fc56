"""Works out a job's machines from whichever way the user described them."""

from dataclasses import dataclass, replace

from airflow_mltrain.model.errors import BadArgument

from . import machines, ml_engine
from .machines import Machine, Needs


@dataclass(frozen=True)
class Cluster:
    primary: Machine
    worker: Machine
    parameter_server: Machine
    workers: int = 0
    parameter_servers: int = 0
    origin: str = ""
    """How the machines were arrived at, if the user did not simply name them."""

    @property
    def ranks(self) -> int:
        """The nodes that train. A parameter server only serves them, and never exits."""
        return 1 + self.workers

    @property
    def nodes(self) -> int:
        return self.ranks + self.parameter_servers

    @property
    def pools(self) -> list[tuple[Machine, int]]:
        """Vertex AI tells a pool's role by its place, so an empty one may stand before another."""
        pools = [
            (self.primary, 1),
            (self.worker, self.workers),
            (self.parameter_server, self.parameter_servers),
        ]
        return pools[: 3 if self.parameter_servers else 2 if self.workers else 1]

    def __str__(self) -> str:
        roles = ("primary", "workers", "parameter servers")
        parts = [
            f"{role}: {count} x {machine}"
            for role, (machine, count) in zip(roles, self.pools, strict=False)
            if count
        ]
        text = "; ".join(parts) if self.nodes > 1 else str(self.primary)
        return f"{text} ({self.origin})" if self.origin else text


@dataclass(frozen=True, kw_only=True)
class MachineArguments:
    """The operator's arguments about machines, under their own names."""

    needs: Needs
    scale_tier: str | None = None
    machine: str | None = None
    nodes: int = 1
    worker_count: int | None = None
    worker_machine: str | None = None
    parameter_server_count: int = 0
    parameter_server_machine: str | None = None


def arrange(given: MachineArguments) -> Cluster:
    workers = _count_workers(given)
    if given.scale_tier and (
        tier := ml_engine.parse_tier(given.scale_tier, workers, _decided_by_a_tier(given))
    ):
        cluster = arrange(MachineArguments(needs=given.needs, **tier._asdict()))
        return replace(cluster, origin=f"ML Engine's tier {given.scale_tier}")
    if given.worker_machine and not workers:
        fault = "has no workers to apply to."
        raise BadArgument("worker_machine", given.worker_machine, fault, "Add nodes=2.")
    if given.parameter_server_machine and not given.parameter_server_count:
        fault = "has no parameter servers to apply to."
        fix = "Add parameter_server_count=1."
        raise BadArgument("parameter_server_machine", given.parameter_server_machine, fault, fix)
    needs, origin = given.needs, ""
    if given.machine:
        primary = _machine("machine", given.machine, needs)
        origin = f"ML Engine's {given.machine}" if primary.name != given.machine else ""
    else:
        primary = machines.smallest(needs)
        origin = f"the smallest that fits {needs}" if str(needs) else "the smallest machine"
    return Cluster(
        primary=primary,
        worker=(
            _machine("worker_machine", given.worker_machine, needs)
            if given.worker_machine
            else primary
        ),
        parameter_server=_machine(
            "parameter_server_machine", given.parameter_server_machine or "standard", Needs()
        ),
        workers=workers,
        parameter_servers=given.parameter_server_count,
        origin=origin,
    )


def _count_workers(given: MachineArguments) -> int:
    if given.worker_count is None:
        return given.nodes - 1
    if given.nodes not in (1, given.worker_count + 1):
        fault = f"contradicts nodes={given.nodes}, which counts the master too."
        raise BadArgument("worker_count", given.worker_count, fault, "Give one of the two.")
    return given.worker_count


def _decided_by_a_tier(given: MachineArguments) -> dict[str, object]:
    decided: dict[str, object] = {
        "nodes": given.nodes > 1 and given.nodes,
        "worker_count": given.worker_count,
        "machine": given.machine,
        "worker_machine": given.worker_machine,
        "parameter_server_count": given.parameter_server_count,
        "parameter_server_machine": given.parameter_server_machine,
        "gpus": given.needs.gpus,
        "gpu_type": given.needs.gpu_type,
    }
    return {argument: value for argument, value in decided.items() if value}


def _machine(argument: str, name: str, needs: Needs) -> Machine:
    if old := ml_engine.translate_machine(argument, name):
        name = old.name
        needs = replace(needs, gpus=needs.gpus or old.gpus, gpu_type=needs.gpu_type or old.gpu_type)
    return machines.named(argument, name, needs)
