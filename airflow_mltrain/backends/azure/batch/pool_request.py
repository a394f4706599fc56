"""The requests that make a pool and a lease. Nothing here needs a connection."""

import logging
import shlex
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf
from typing import Protocol

from msgspec import UNSET
from msgspec.structs import replace

from airflow_mltrain.model.errors import BadArgument, Reason, TrainingFailed
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.overrides import merge
from airflow_mltrain.model.secrets import SecretRef
from airflow_mltrain.model.spec import REACTION_TIME, PoolSpec
from airflow_mltrain.model.urls import Url, parse_url

from ..handles import AccountHandle
from . import bootstrap, disks, images, machines, mounts, overrides, passwords, ssh
from .formula import Formula, floors_of
from .labels import LeaseLabel, PoolLabel
from .resources import duration

log = logging.getLogger(__name__)

DEFAULT_MACHINE = "Standard_D2s_v3"
OWN_POOL_PREFIX = "mltrain"
DELETION_TIME = REACTION_TIME + 90
"""Seconds that we allow from the end of a lease until its nodes no longer bill."""

_MACHINE = "virtualMachineConfiguration"
_MOST_NODES_THAT_COMMUNICATE = 100
_MOST_SLOTS, _MOST_SLOTS_A_CORE = 256, 4


class Lookups(Protocol):
    """What a request needs from the account and from Airflow's connections."""

    def node_agent(self, image: images.Image, containers: bool) -> str: ...

    def mount_login(self, mount: mounts.Mount) -> mounts.Login: ...

    def registry(self, conn_id: str) -> Json: ...

    def password(self, reference: SecretRef | None) -> str:
        """With no reference, one that nobody knows."""


class Placeholders:
    def node_agent(self, image: images.Image, containers: bool) -> str:
        return f"<node agent of {image}>"

    def mount_login(self, mount: mounts.Mount) -> mounts.Login:
        return mounts.Login((mount.storage and mount.storage.account) or "<account>", "<secret>")

    def registry(self, conn_id: str) -> Json:
        fields = {"registryServer": "host", "username": "login", "password": "password"}
        return {name: f"<connection:{conn_id}.{field}>" for name, field in fields.items()}

    def password(self, reference: SecretRef | None) -> str:
        return f"<{reference or 'random password'}>"


@dataclass(frozen=True)
class PoolPlan:
    """A `PoolSpec` whose Azure arguments are parsed."""

    spec: PoolSpec

    @cached_property
    def account(self) -> AccountHandle | None:
        if self.spec.account is None:
            return None
        account = AccountHandle.from_json("account", self.spec.account)
        account.require_azure("account")
        return account

    @property
    def machine(self) -> str:
        return self.spec.machine or DEFAULT_MACHINE

    @cached_property
    def image(self) -> images.Image:
        default = images.default_for(self.machine, self._may_install_a_driver)
        return images.parse(
            default if self.spec.os_image is None else self.spec.os_image, self.machine
        )

    @property
    def _may_install_a_driver(self) -> bool:
        theirs = overrides.of_pool(self.spec.overrides)
        return bool(self.spec.setup) or "startTask" in theirs or "gpudriver" in str(theirs).lower()

    @cached_property
    def merged_image(self) -> images.Image:
        return images.merged(self.image, self._merged_machine)

    @cached_property
    def mounts(self) -> mounts.Mounts:
        return mounts.parse(self.spec.mounts, self.account)

    @cached_property
    def ssh(self) -> ssh.Ssh | None:
        return ssh.parse(self.spec.ssh) if self.spec.ssh else None

    @cached_property
    def mount_paths(self) -> dict[str, str]:
        """`overrides` may have added mounts, or removed ours."""
        ours = [each.to_request(Placeholders().mount_login) for each in self.mounts.native]
        there = mounts.in_request(self._overridden("mountConfiguration", ours))
        linked = {each.path: each.on_node for each in self.mounts.native}
        kept = {path: at for path, at in linked.items() if at in there.values()}
        added = {path: at for path, at in there.items() if at not in linked.values()}
        return kept | added | {each.mount_path: each.mount_path for each in self.mounts.lustre}

    @property
    def mount_logins(self) -> str:
        usual = self.spec.storage_conn_id
        return fingerprint([it.conn_id or (it.storage and usual) for it in self.mounts.native])

    @property
    def subnet(self) -> str | None:
        return self.spec.subnet or next((each.subnet for each in self.mounts.lustre), None)

    @property
    def storage(self) -> Url | None:
        if self.spec.storage or not (self.account and (auto := self.account.storage)):
            return self.spec.storage
        suffix = auto.file_endpoint.partition(".file.")[2].strip("/") or "core.windows.net"
        return parse_url("account", f"abfs://{auto.container}@{auto.account}.dfs.{suffix}/runs")

    @property
    def settings(self) -> Json:
        """What two runs must agree on to share a pool."""
        spec = self.spec
        plain = ("min_nodes", "max_nodes", "nodes_per_job", "slots_per_node", "spot", "disk")
        return {
            "machine": self.machine.lower(),
            **{name: getattr(spec, name) for name in (*plain, "containers")},
            "registry_conn_id": list(spec.registry_conn_id),
            "os_image": str(self.image),
            "setup": f"{len(spec.setup)} commands, {fingerprint(spec.setup)}"
            if spec.setup
            else None,
            "mounts": self.mounts.sources,
            "ssh": self.ssh and self.ssh.summary,
            "subnet": self.subnet and self.subnet.lower(),
            "overrides": {
                name: fingerprint(passwords.without(value))
                for name, value in spec.overrides.items()
            },
        }

    def lease(self, price: Price | None, start: float, spent: float = 0.0) -> LeaseLabel:
        """`spent` is what this task's earlier leases may have cost."""
        spec, paid_for = self.spec, inf
        if spec.max_cost and price:
            paid_for = price.seconds_for(spec.max_cost - spent, spec.max_nodes) - DELETION_TIME
            if paid_for < 1 and spent:
                message = "Earlier tries used up the pool's max_cost."
                raise TrainingFailed(Reason.BUDGET, message, False, "Clear this task.")
            if paid_for < 1:
                least = price.most(spec.max_nodes, DELETION_TIME)
                fault = "does not pay for deleting the pool."
                raise BadArgument("max_cost", spec.max_cost, fault, f"Raise it above {least:.4g}.")
        return LeaseLabel(
            taken_by="provision",
            expires=int(start + min(spec.lease, paid_for)),
            floor=0 if spec.is_unattended else spec.min_nodes,
            ends_by_budget=paid_for < spec.lease,
            generation=spec.generation.label,
            most_per_hour=price.most(spec.max_nodes, 3600) if price else None,
            per_hour=price.estimate if price else UNSET,
            storage=str(self.storage) if self.storage else None,
            storage_conn_id=spec.storage_conn_id,
            deployment=fingerprint(spec.task.deployment),
        )

    def check(self) -> None:
        spec = self.spec
        if not self.machine.lower().startswith("standard_"):
            fix = "Write it like 'Standard_NC24ads_A100_v4'."
            raise BadArgument("machine", spec.machine, "is not an Azure VM size.", fix)
        if retirement := machines.retirement(self.machine):
            log.warning("%s", retirement)
        if spec.nodes_per_job > 1 and spec.slots_per_node > 1:
            fault = "cannot go with nodes_per_job: Batch gives a distributed job whole nodes."
            raise BadArgument("slots_per_node", spec.slots_per_node, fault, "Use 1.")
        if spec.nodes_per_job > _MOST_NODES_THAT_COMMUNICATE:
            fault = f"is over {_MOST_NODES_THAT_COMMUNICATE}, the most that Batch lets communicate."
            raise BadArgument("nodes_per_job", spec.nodes_per_job, fault, "Use larger machines.")
        if self.subnet and "/subnets/" not in self.subnet.lower():
            fix = "is not a subnet's ID, which ends in /virtualNetworks/NETWORK/subnets/NAME."
            raise BadArgument("subnet", self.subnet, fix)
        for path in self.mounts.mount_paths.keys() - self.mount_paths.keys():
            log.warning("overrides removes the mount at %s.", path)
        if spec.storage:
            # A named pool may have mounts that this task does not mention.
            is_known = not spec.name or "mounts" in spec.given
            check_writable("storage", spec.storage, self.mount_paths if is_known else None)
        if not spec.name:
            self.check_image()

    def check_image(self) -> None:
        """With the size and disk that it runs on. A pool that is there has its own of each."""
        spec, image, machine = self.spec, self.merged_image, self._merged_machine
        images.check_boots(image, self.machine, "containerConfiguration" in machine)
        images.check_is_linux(image, has_start_task=bool(self._start_task()))
        if not any("gpudriver" in str(each).lower() for each in machine.get("extensions", ())):
            is_all_ours = not (spec.os_image or self._may_install_a_driver) and image == self.image
            images.check_driver(image, self.machine, is_all_ours)
        disks.check(machine, image, spec.spot, "disk" if spec.disk else "overrides")
        cores = machines.most_cores(self.machine) or _MOST_SLOTS
        if spec.slots_per_node > (most := min(_MOST_SLOTS, _MOST_SLOTS_A_CORE * cores)):
            fault = f"is over the {most} that Batch allows on {self.machine}."
            fix = "Use fewer, or a machine= with more cores."
            raise BadArgument("slots_per_node", spec.slots_per_node, fault, fix)
        if restriction := machines.restriction(self.machine):
            log.warning("%s", restriction)

    def pool(self, lookups: Lookups, lease: LeaseLabel | None, now: float) -> Json:
        """A named pool begins with no lease, and a run's own begins with its only one."""
        name, request = self.spec.name, self._merged(lookups, lease, now)
        label = PoolLabel(name is not None, self.settings, self.mount_paths)
        if name:
            logins = passwords.digests(name, request)
            label = replace(label, logins=logins, mount_logins=self.mount_logins)
        request["metadata"] = [*request.get("metadata", []), label.to_metadata()]
        return {"id": name, **request} if name else request

    def _merged(self, lookups: Lookups, lease: LeaseLabel | None, now: float) -> Json:
        spec = self.spec
        request = {
            "vmSize": self.machine,
            _MACHINE: self._machine(lookups),
            "taskSlotsPerNode": spec.slots_per_node,
            "taskSchedulingPolicy": {"nodeFillType": "pack"},
            "enableInterNodeCommunication": spec.nodes_per_job > 1,
            **self._size(lease, now),
            **self._network(),
            **self._start_task(),
        }
        if self.mounts.native:
            native = [mount.to_request(lookups.mount_login) for mount in self.mounts.native]
            request["mountConfiguration"] = native
        if self.ssh:
            user = {"name": self.ssh.user, "password": lookups.password(self.ssh.password)}
            request["userAccounts"] = [{**user, "elevationLevel": "admin"}]
        mounted = [each.mount_path for each in self.mounts.lustre]
        merged = overrides.into_pool(request, spec.overrides, mounted)
        image, machine = self.merged_image, merged[_MACHINE]
        containers = "containerConfiguration" in machine
        machine["imageReference"] = image.reference
        machine["nodeAgentSKUId"] = image.agent or lookups.node_agent(image, containers)
        return {**merged, _MACHINE: disks.with_room(machine, image)}

    def _overridden(self, field: str, ours: object) -> Json:
        """Give a request with only this field, as `overrides` leaves it."""
        changes = overrides.of_pool(self.spec.overrides)
        return merge({field: ours}, {field: changes[field]} if field in changes else {})

    @cached_property
    def _merged_machine(self) -> Json:
        machine: Json | None = self._overridden(_MACHINE, self._machine(Placeholders())).get(
            _MACHINE
        )
        if machine is None:
            raise BadArgument("overrides", _MACHINE, "cannot be removed.")
        return machine

    def _machine(self, lookups: Lookups) -> Json:
        spec = self.spec
        configuration: Json = {"imageReference": self.image.reference}
        if spec.disk:
            configuration["osDisk"] = {"diskSizeGB": ceil(spec.disk / 2**30)}
        if spec.containers:
            registries = [lookups.registry(conn_id) for conn_id in spec.registry_conn_id]
            logins = {"containerRegistries": registries} if registries else {}
            configuration["containerConfiguration"] = {"type": "dockerCompatible", **logins}
        return configuration

    def _size(self, lease: LeaseLabel | None, now: float) -> Json:
        spec = self.spec
        if lease and lease.floor == spec.max_nodes:
            return {
                "targetLowPriorityNodes" if spec.spot else "targetDedicatedNodes": spec.max_nodes
            }
        formula = Formula(
            written=int(now),
            nodes=lease.floor if lease else 0,
            floors=floors_of([lease] if lease else []),
            width=spec.nodes_per_job,
        )
        return {"enableAutoScale": True, **formula.to_request(self.settings)}

    def _network(self) -> Json:
        network: Json = {"subnetId": self.subnet} if self.subnet else {}
        if self.ssh:
            network["endpointConfiguration"] = {"inboundNATPools": [self.ssh.endpoint()]}
        return {"networkConfiguration": network} if network else {}

    def _start_task(self) -> Json:
        commands = [*(self.ssh.commands() if self.ssh else ()), *self.mounts.commands()]
        commands += bootstrap.move_cache_commands() if self.spec.disk else []
        if not (commands := [*commands, *self.spec.setup]):
            return {}
        # `set -e` would let a failure on the left of `&&` pass.
        script = "\n".join(f"eval {shlex.quote(command)} || exit" for command in commands)
        return {
            "startTask": {
                "commandLine": shlex.join(["/bin/bash", "-c", script]),
                "userIdentity": {"autoUser": {"scope": "pool", "elevationLevel": "admin"}},
                "waitForSuccess": True,
            }
        }


def lease_job(name: str, pool: str | Json, label: LeaseLabel, now: float, priority: int) -> Json:
    """`pool` is a name, or the request for a pool that Batch deletes when this job ends."""
    auto = {"autoPoolIdPrefix": OWN_POOL_PREFIX, "poolLifetimeOption": "job", "keepAlive": False}
    return {
        "id": name,
        "poolInfo": {"poolId": pool}
        if isinstance(pool, str)
        else {"autoPoolSpecification": {**auto, "pool": pool}},
        **({"priority": priority} if priority else {}),
        **lease_terms(label, now),
    }


def lease_terms(label: LeaseLabel, created: float) -> Json:
    return {
        "constraints": {
            "maxWallClockTime": duration(label.expires - created),
            "maxTaskRetryCount": 0,
        },
        "metadata": [label.to_metadata()],
    }


def check_writable(name: str, url: Url, mount_paths: dict[str, str] | None) -> None:
    """`mount_paths` are the pool's mounts, if they are known."""
    if url.kind == "file" and mount_paths is not None and not mounts.on_node(url.path, mount_paths):
        raise mounts.not_mounted(name, url, mount_paths)
    if url.kind not in ("file", "azure"):
        fix = "Write it like 'abfs://container/path'."
        raise BadArgument(name, str(url), "is out of reach of Batch nodes.", fix)
    if url.query:
        fix = "Put it in storage_conn_id's connection."
        raise BadArgument(name, str(url), "holds a signature, which would end up in XCom.", fix)
