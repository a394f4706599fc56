"""`cluster=`: which EKS, GKE or AKS cluster, by the names that its cloud knows it by."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from airflow_mltrain.model.errors import BadArgument

_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Service:
    """One cloud's Kubernetes."""

    connection_types: tuple[str, ...]
    default_conn_id: str
    requirement: str
    keys: Mapping[str, str]
    """The pattern of each value. None lets in a '/', ',' or '=', since they go into URLs."""
    example: Mapping[str, str]
    needed: tuple[str, ...] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)


SERVICES = {
    "eks": Service(
        ("aws",),
        "aws_default",
        "airflow-mltrain[kubernetes,aws]",
        keys={"eks": r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", "region": r"([a-z]{2,20}-){2,3}\d{1,2}"},
        example={"eks": "training", "region": "eu-west-1"},
    ),
    "gke": Service(
        ("google_cloud_platform",),
        "google_cloud_default",
        "airflow-mltrain[kubernetes,google]",
        keys={
            "gke": r"[a-z][a-z0-9-]{0,39}",
            "location": r"[a-z][a-z0-9-]{1,39}",
            "project": r"[a-z0-9][a-z0-9.:-]{0,99}",
            "endpoint": "private|dns",
        },
        example={"gke": "training", "location": "europe-west4", "project": "my-project"},
        needed=("location",),
        synonyms={"region": "location", "zone": "location"},
    ),
    "aks": Service(
        ("azure", "azure_batch", "generic"),
        "azure_default",
        "airflow-mltrain[kubernetes,azure]",
        keys={
            "aks": r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}",
            "resource_group": r"[\w().-]{0,89}[\w()-]",
            "subscription": r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}",
        },
        example={"aks": "training", "resource_group": "ml"},
        needed=("resource_group",),
    ),
}
_RULES = {
    "endpoint": "is not 'private' or 'dns'.",
    "subscription": "is not a subscription's ID, which `az account show --query id` prints.",
    **dict.fromkeys(SERVICES, "is not a cluster's name alone, with no ARN, ID or context."),
}


@dataclass(frozen=True)
class Cluster:
    """As text, like `eks=training,region=eu-west-1`, it is part of a job's scope."""

    kind: str
    name: str
    details: tuple[tuple[str, str], ...] = ()

    @property
    def service(self) -> Service:
        return SERVICES[self.kind]

    @property
    def connection_types(self) -> tuple[str, ...]:
        return self.service.connection_types

    @property
    def title(self) -> str:
        return f"the {self.kind.upper()} cluster {self.name!r}"

    def get(self, key: str) -> str:
        return dict(self.details).get(key, "")

    def having(self, **details: str) -> Self:
        return replace(self, details=tuple(sorted({**dict(self.details), **details}.items())))

    def __str__(self) -> str:
        return ",".join(map("=".join, ((self.kind, self.name), *self.details)))


def parse_cluster(name: str, value: object) -> Cluster:
    """Read a dict, its JSON, or what a `Cluster` is as text."""
    given = _given(value)
    if len(kinds := [kind for kind in SERVICES if kind in given]) != 1:
        fix = (
            f"Write it like {SERVICES['eks'].example}, or as text, eks=training,region=eu-west-1. "
            "If default_args has a cluster for another operator, pass cluster=None."
        )
        raise BadArgument(name, value, "needs a name under one of 'eks', 'gke' and 'aks'.", fix)
    service, found = SERVICES[kinds[0]], dict[str, str]()
    fix = f"Write it like {service.example}."
    for written, text in given.items():
        if (key := service.synonyms.get(written, written)) not in service.keys:
            keys = ", ".join(map(repr, service.keys))
            raise BadArgument(name, value, f"has the key {written!r}.", f"Use {keys}.")
        if not re.fullmatch(service.keys[key], text):
            fault = _RULES.get(key, f"is not the name of a {written.replace('_', ' ')}.")
            raise BadArgument(f"{name}[{written!r}]", text, fault, fix)
        if found.setdefault(key, text) != text:
            raise BadArgument(name, value, f"gives two values for its {key}.", "Keep one.")
    if lacking := [key for key in service.needed if key not in found]:
        raise BadArgument(name, value, f"needs {lacking[0]!r} too.", fix)
    return Cluster(kinds[0], found.pop(kinds[0])).having(**found)


def names_a_cloud(value: object) -> bool:
    return bool(SERVICES.keys() & _given(value).keys())


def _given(value: object) -> dict[str, str]:
    """Empty if it is not a dict in any spelling. What a null Param rendered to is left out."""
    if isinstance(value, str) and len(value) <= _LONGEST_TEXT:
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = dict(part.partition("=")[::2] for part in str(value).split(","))
    if not isinstance(value, Mapping):
        return {}
    texts = {str(key).strip().lower(): str(each).strip() for key, each in value.items()}
    return {key: text for key, text in texts.items() if text not in ("", "None")}
