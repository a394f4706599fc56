"""Drives the steps as a waiting task would, with no pauses."""

from airflow_mltrain.backends.azure.arm import Session
from airflow_mltrain.backends.azure.lustre.provision import Provisioning
from airflow_mltrain.backends.azure.lustre.release import Release
from airflow_mltrain.backends.azure.lustre.removal import Removal
from airflow_mltrain.backends.azure.lustre.spec import Claim, FilesystemSpec
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.model.status import Pending
from tests.standins.azure_management.arm import GROUP, GROUP_ID
from tests.standins.azure_management.lustre import SUBNET

STORAGE = f"{GROUP_ID}/providers/Microsoft.Storage/storageAccounts/lake"
DIGITS = "abfs://data@lake.blob.core.windows.net/digits"


def finish(step):
    for _ in range(100):
        try:
            if not isinstance(result := step(), Pending):
                return result
        except Unavailable as error:
            result = error
    raise AssertionError(f"It never ended: {result}")


def drive(work):
    session = Session("azure_test")
    return finish(lambda: session.call(work.step))


def spec(**changes):
    defaults = {
        "name": "scratch",
        "resource_group": GROUP,
        "location": "eastus",
        "subnet": SUBNET,
        "sku": "AMLFS-Durable-Premium-500",
        "capacity": 4,
        "zone": "1",
        "maintenance_window": "Sunday 02:00",
        "mount_path": "/mnt/lustre",
    }
    return FilesystemSpec(**defaults | changes)


def claim(run="monday", clears=0, attempt=1, seconds=3600):
    return Claim(
        lease=run,
        creator=f"{run}-{clears}",
        attempt=f"{run}-{clears}-{attempt}",
        expires=clock.now() + seconds,
    )


def provision(who=None, **changes):
    return drive(Provisioning(spec(**changes), who or claim()))


def delete(handle, **terms):
    return drive(Removal(handle.id, Release(handle.lease, **terms)))


def filesystems(azure):
    return azure.arm.all("amlFilesystems")


def write(azure, path, data=b"weights"):
    """Write as a node would, to the one file system."""
    (filesystem,) = filesystems(azure)
    file = azure.lustre.folder(filesystem) / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    return file
