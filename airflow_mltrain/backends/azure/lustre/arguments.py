"""Checks what is asked of a file system, since Azure takes half an hour to say no."""

import posixpath
import re

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.units import matching
from airflow_mltrain.model.urls import is_under

from ..arguments import parse_account_name, resource_id
from ..handles import AccountHandle

DEFAULT_SKU = "AMLFS-Durable-Premium-500"
STEPS_TIB = {
    "AMLFS-Durable-Premium-40": 48,
    "AMLFS-Durable-Premium-125": 16,
    "AMLFS-Durable-Premium-250": 8,
    "AMLFS-Durable-Premium-500": 4,
}

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SYSTEM_FOLDERS = "/ /bin /boot /dev /etc /home /lib /mnt /opt /proc /root /run /sys /tmp /usr /var"


parse_name = matching(
    r"[0-9a-zA-Z][-0-9a-zA-Z_]{0,78}[0-9a-zA-Z]",
    "is not a valid name.",
    "Use 2 to 80 letters and digits, with '-' or '_' between them.",
)
parse_key = matching(
    r"https://[^/@\s]+/keys/[\w-]+(/\w+)?",
    "is not a key's URL, like 'https://VAULT.vault.azure.net/keys/NAME/VERSION'.",
)
parse_subnet = resource_id("Microsoft.Network/virtualNetworks/NAME/subnets/NAME")
parse_key_vault = resource_id("Microsoft.KeyVault/vaults/NAME")
parse_identity = resource_id("Microsoft.ManagedIdentity/userAssignedIdentities/NAME")
_zone = matching(r"[1-9]", "is not an availability zone.", "Use one of 1, 2 and 3.")
_folder = matching(
    r"(?!.*/\.\.(/|$))/[^\x00-\x1f]{0,255}",
    "is not True, or a folder counted from the file system's root, like '/outputs'.",
)


def parse_sku(name: str, value: object) -> str:
    """An `AMLFS-` name that we do not know may be newer than we are, so Azure judges it."""
    fix = f"Use one of {', '.join(STEPS_TIB)}."
    sku = matching(r"(?i)AMLFS-[a-z0-9-]+", "is not a Managed Lustre SKU.", fix)(name, value)
    return next((known for known in STEPS_TIB if known.lower() == sku.lower()), sku)


def parse_capacity(name: str, value: object) -> int:
    match = re.fullmatch(r"([1-9][0-9]{0,5})(?:\.0)? *(?:TiB?)?", str(value).strip(), re.IGNORECASE)
    if not match:
        raise BadArgument(name, value, "is not a whole number of TiB.", "Write it like 8 or '8Ti'.")
    return int(match[1])


def capacity_for(sku: str, capacity: int | None) -> int:
    """Azure would round a capacity up and bill for that, so we take only exact ones."""
    step = STEPS_TIB.get(sku)
    if capacity is None:
        if step is None:
            raise BadArgument("capacity", None, f"is needed for {sku}.", "Write it like '8Ti'.")
        return step
    if step and capacity % step:
        below = max(step, capacity - capacity % step)
        steps = ", ".join(f"{name}: {size}" for name, size in STEPS_TIB.items() if name != sku)
        fault = f"does not fit {sku}, which grows in steps of {step} TiB."
        fix = f"Use {below} or {below + step}, or another SKU ({steps})."
        raise BadArgument("capacity", capacity, fault, fix)
    return capacity


def parse_zone(name: str, value: object) -> str:
    return _zone(name, str(value) if type(value) is int else value)


def parse_maintenance_window(name: str, value: object) -> str:
    match = re.fullmatch(r"([A-Za-z]{3,}) +([01]?[0-9]|2[0-3]):([0-5][0-9])( UTC)?", str(value))
    days = [day for day in _DAYS if match and day.startswith(match[1].capitalize())]
    if not match or not days:
        raise BadArgument(name, value, "is not a day and a time in UTC, like 'Sunday 02:00'.")
    return f"{days[0]} {match[2]:0>2}:{match[3]}"


def parse_storage_account(name: str, value: object) -> str:
    """Give a resource ID or a bare name."""
    if AccountHandle.matches(value):
        storage = AccountHandle.from_json(name, value).require_storage(name)
        return storage.id or storage.account
    if isinstance(value, str) and "/" in value:
        return resource_id("Microsoft.Storage/storageAccounts/NAME")(name, value)
    return parse_account_name(name, value)


def parse_mount_path(name: str, value: object) -> str:
    complaint = "is not a folder of its own.", "Write it like '/mnt/lustre'."
    path = posixpath.normpath(matching(r"/(?!/)[^\x00-\x1f:]*", *complaint)(name, value))
    if path in _SYSTEM_FOLDERS.split():
        raise BadArgument(name, value, *complaint)
    return path


def parse_export(name: str, value: object) -> str | None:
    # A template turns a bool into its name, which must not be taken for a folder.
    if str(value) in ("True", "False"):
        return "/" if str(value) == "True" else None
    return posixpath.normpath(f"/{_folder(name, value).lstrip('/')}")


def check_export(export: str | None, mount_path: str) -> None:
    if export and is_under(export, mount_path):
        inside = export.removeprefix(mount_path) or "/"
        fix = f"Count from the file system's root: {inside!r}."
        raise BadArgument("export", export, "starts with the mount path.", fix)
