"""Checks the arguments that all Azure resources share."""

import re
from collections.abc import Callable, Mapping

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.naming import LABEL_PREFIX, LABELS_VERSION, VERSION_LABEL
from airflow_mltrain.model.units import matching

DEFAULT_CONN_ID = "azure_default"

_MOST_TAGS = 40  # Azure allows 50, and we need some for ourselves.


parse_resource_group = matching(
    r"[-\w.()]{0,89}[-\w()]",
    "is not the name of a resource group.",
    "Give one that exists, like 'ml'.",
)
parse_account_name = matching(
    r"[a-z0-9]{3,24}", "is not an account's name.", "Use 3 to 24 lower-case letters and digits."
)
parse_container_name = matching(
    r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*",
    "is not a valid name.",
    "Use 3 to 63 lower-case letters, digits and single hyphens.",
)
_region = matching(
    r" *[A-Za-z][A-Za-z0-9 ]*", "is not an Azure region.", "Write it like 'eastus' or 'East US'."
)


def resource_id(kind: str) -> Callable[[str, object], str]:
    """`kind` is the end of the ID, such as `Microsoft.KeyVault/vaults/NAME`."""
    shape = f"/subscriptions/ID/resourceGroups/NAME/providers/{kind}"
    pattern = "(?i)" + re.sub(r"\b(ID|NAME)\b", "[^/]+", re.escape(shape))
    return matching(pattern, f"is not a resource ID like '{shape}'.")


def region_name(region: str) -> str:
    """'East US 2' as Azure's APIs write it: 'eastus2'."""
    return "".join(region.lower().split())


def parse_location(name: str, value: object) -> str:
    return region_name(_region(name, value))


def parse_tags(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or len(value) > _MOST_TAGS:
        raise BadArgument(name, value, f"is not a dict of at most {_MOST_TAGS} tags.")
    for key, text in value.items():
        if not isinstance(key, str) or not re.fullmatch(r"[^<>%&\\?/\x00-\x1f]{1,128}", key):
            fix = "Use up to 128 characters, and none of < > % & \\ ? /."
            raise BadArgument(name, value, f"has the name {key!r}.", fix)
        if key.lower().startswith(LABEL_PREFIX):
            fix = f"has the name {key!r}, and those that start with {LABEL_PREFIX!r} are reserved."
            raise BadArgument(name, value, fix)
        if not isinstance(text, str | int | float) or len(str(text)) > 256:
            fix = "Use up to 256 characters."
            raise BadArgument(name, value, f"has a bad value for {key!r}.", fix)
    return {key: str(text) for key, text in value.items()}


def marked_as_ours(tags: Mapping[str, str]) -> dict[str, str]:
    return {**tags, VERSION_LABEL: LABELS_VERSION}
