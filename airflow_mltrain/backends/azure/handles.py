"""What `ProvisionBatchAccount` passes on: plain JSON, and never a key."""

from msgspec import Struct

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.resources import ResourceHandle


class AutoStorage(Struct, frozen=True, kw_only=True):
    """The storage account that `auto_storage=True` made."""

    id: str
    account: str
    blob_endpoint: str
    file_endpoint: str
    container: str
    share: str

    @property
    def share_url(self) -> str:
        return f"{self.file_endpoint.rstrip('/')}/{self.share}"


class AccountHandle(ResourceHandle, frozen=True, kw_only=True, tag="account"):
    """A Batch account. `keys.py` fetches its keys when they are needed."""

    MADE_BY = "ProvisionBatchAccount"
    FIX = f"Pass the output of {MADE_BY} unchanged."

    conn_id: str
    """The connection that provisioned it, and so may read its keys."""
    url: str = ""
    storage: AutoStorage | None = None

    def require_storage(self, argument: str) -> AutoStorage:
        if self.storage is None:
            fix = f"Give {self.MADE_BY} auto_storage=True."
            raise BadArgument(argument, self.name, "has no storage.", fix)
        return self.storage
