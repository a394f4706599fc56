"""The handles of what a run provisions besides a pool. Batch and Kubernetes both mount Lustre."""

from typing import ClassVar

from .errors import BadArgument
from .formats import Handle

LUSTRE_NAME = "lustrefs"  # The same in every Azure Managed Lustre file system.
MOUNT_OPTIONS = ("noatime", "flock")


class ResourceHandle(Handle, frozen=True, kw_only=True):
    MADE_BY: ClassVar[str]

    name: str
    id: str = ""
    """The Azure resource ID. Empty when it was made on `conn_id="local"`."""
    region: str = ""

    @property
    def is_local(self) -> bool:
        return not self.id

    def require_azure(self, argument: str) -> None:
        if self.is_local:
            fault = "was made on conn_id='local', so Azure does not have it."
            fix = f"Give {self.MADE_BY} an Azure connection, and clear it."
            raise BadArgument(argument, self.name, fault, fix)


class FilesystemHandle(ResourceHandle, frozen=True, kw_only=True, tag="filesystem"):
    """An Azure Managed Lustre file system, or the folder that plays its part on a laptop."""

    MADE_BY = "ProvisionFilesystem"
    FIX = f"Pass the output of {MADE_BY} unchanged."

    mount_path: str
    data_path: str
    """Where the imported blobs are: `mount_path`, or a folder under it."""
    address: str = ""
    """The IP address of the Lustre management service."""
    subnet: str = ""
    capacity_tib: int = 0
    conn_id: str = ""
    lease: str = ""
    """Names this run's hold on it. Empty when we did not create it, and so never delete it."""
