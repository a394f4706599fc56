"""One reading of a file system, and the few requests that change it."""

from dataclasses import dataclass
from typing import Any, Self

from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.views import At, View, lower

from ..arguments import region_name
from ..arm import Arm, ResourceId, begin, find
from .tags import Tags


@dataclass(frozen=True)
class Filesystem(View):
    arm: Arm

    id = At("id", str)
    name = At("name", str)
    properties = At("properties", dict[str, Any], {})
    state = At("properties.provisioningState", lower, "")
    region = At("location", region_name)
    subnet = At("properties.filesystemSubnet", str, "")
    tags = At("tags", Tags.read)
    address = At("properties.clientInfo.mgsAddress", str, "")
    """Empty until it can be mounted. So one that has none holds no data."""
    container = At("properties.hsm.settings.container", str, "")
    """The resource ID of the container that it imports from and exports to, if any."""
    health = At("properties.health", dict[str, Any], {})
    _exports = At("properties.hsm.archiveStatus", list[Json], [])

    @classmethod
    def find(cls, arm: Arm, group: str, name: str) -> Self | None:
        resource = find(arm.lustre.aml_filesystems.get, group, name)
        return cls(resource, arm) if resource else None

    @property
    def is_changing(self) -> bool:
        return self.state != "succeeded" and not self.is_broken

    @property
    def is_broken(self) -> bool:
        return self.state in ("failed", "canceled")

    @property
    def key(self) -> str:
        """The encryption key's URL without its version, which changes when it is rotated."""
        key = self.properties.get("encryptionSettings", {}).get("keyEncryptionKey", {})
        return "/".join(key.get("keyUrl", "").split("/")[:5])

    @property
    def capacity(self) -> int:
        properties = self.properties
        return int(properties.get("currentStorageCapacityTiB") or properties["storageCapacityTiB"])

    def export_status(self, folder: str) -> Json:
        """The status of the latest export of this folder."""
        for export in self._exports:
            if export.get("filesystemPath", "").strip("/") == folder.strip("/"):
                return dict(export.get("status", {}))
        return {}

    @property
    def is_exporting(self) -> bool:
        return any(is_active(export.get("status", {})) for export in self._exports)

    def import_jobs(self) -> dict[str, Json]:
        """The status of each import job, by its name."""
        jobs = self.arm.lustre.import_jobs.list_by_aml_filesystem(*self._path)
        return {str(job.name): _import_status(job.as_dict()["properties"]) for job in jobs}

    def start_import(self, name: str, prefix: str) -> None:
        # The milder modes keep a file's old content when its blob has changed.
        properties = {"importPrefixes": [prefix], "conflictResolutionMode": "OverwriteAlways"}
        job = {"location": self.json["location"], "properties": properties}
        begin(self.arm.lustre.import_jobs.begin_create_or_update, *self._path, name, job)

    def start_export(self, folder: str) -> None:
        from azure.mgmt.storagecache.models import AmlFilesystemArchiveInfo

        request = AmlFilesystemArchiveInfo(filesystem_path=folder)
        self.arm.lustre.aml_filesystems.archive(*self._path, request)

    def retag(self, tags: Tags) -> None:
        begin(self.arm.lustre.aml_filesystems.begin_update, *self._path, {"tags": tags.write()})

    def start_delete(self) -> str | None:
        return begin(self.arm.lustre.aml_filesystems.begin_delete, *self._path)

    @property
    def _path(self) -> tuple[str, str]:
        return ResourceId.parse(self.id, "filesystem").group, self.name


def is_active(status: Json) -> bool:
    """Whether an import or an export is under way."""
    return str(status.get("state")).lower() in ("inprogress", "fsscaninprogress", "cancelling")


def is_complete(status: Json) -> bool:
    return str(status.get("state")).lower() == "completed"


def _import_status(properties: Json) -> Json:
    # A job has no status of its own until it has started.
    never_started = str(properties.get("provisioningState")).lower() in ("failed", "canceled")
    return {"state": "Failed" if never_started else "InProgress", **properties.get("status", {})}
