"""The volumes of one pod, and the objects behind a Lustre file system."""

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.resources import LUSTRE_NAME, MOUNT_OPTIONS, FilesystemHandle
from airflow_mltrain.model.spec import WRITTEN
from airflow_mltrain.model.urls import Url, is_under

from . import names
from .placement import OUR_FOLDER, Placement, Volume

CSI_DRIVER = "azurelustre.csi.azure.com"
FILESYSTEM_LABEL = "mltrain-filesystem"
_CLAIM = "persistentVolumeClaim"


class Mounts:
    def __init__(self, placement: Placement, namespace: str) -> None:
        self.volumes: list[Json] = []
        self.mounts: list[Json] = []
        self.filesystems: list[tuple[Json, Json]] = []
        """For each Lustre file system, a PersistentVolume and its claim."""
        for index, volume in enumerate(placement.volumes):
            if isinstance(volume, FilesystemHandle):
                volume = self._add_filesystem(volume, namespace)
            if self.has(path := volume.mount["mountPath"]):
                raise BadArgument("volumes", path, "is mounted twice.", "Give each its own path.")
            self.add(volume.name or f"volume-{index}", volume.source, **volume.mount)
        self._users_paths = [mount["mountPath"] for mount in self.mounts]

    def add(self, name: str, source: Json, **mount: object) -> None:
        # A kubelet waits forever for a pod that names one claim in two volumes.
        same = [each for each in self.volumes if _CLAIM in source and _same_claim(each, source)]
        if not same:
            self.volumes.append({"name": name, **source})
        self.mounts.append({"name": same[0]["name"] if same else name, **mount})

    def has(self, path: str) -> bool:
        return any(mount["mountPath"] == path for mount in self.mounts)

    def path_of(self, argument: str, url: Url) -> str | None:
        """Where the pod finds a URL that is on a claim, or on one of the user's own volumes."""
        if url.kind == "pvc":
            folder = self._claim_folder(argument, url.bucket, argument in WRITTEN)
            return f"{folder}/{url.path}".rstrip("/")
        is_held = any(is_under(url.path, folder) for folder in self._users_paths)
        return url.path if url.kind == "file" and is_held else None

    def _claim_folder(self, argument: str, claim: str, is_written: bool) -> str:
        """Mount a claim, read-only until something is to be written to it."""
        path = f"{OUR_FOLDER}/claims/{names.object_name(f'the claim of {argument}', claim)}"
        if not self.has(path):
            source = {_CLAIM: {"claimName": claim}}
            self.add(f"mltrain-claim-{len(self.volumes)}", source, mountPath=path, readOnly=True)
        if is_written:
            next(each for each in self.mounts if each["mountPath"] == path)["readOnly"] = False
        return path

    def _add_filesystem(self, handle: FilesystemHandle, namespace: str) -> Volume:
        """Azure's driver has no inline volumes, and a Job cannot own a PersistentVolume.

        So all the jobs of a namespace share one pair of objects for each file system.
        """
        name = f"mltrain-lustre-{fingerprint(handle.id, handle.address, namespace)}"
        spec = _persistent_volume(handle, name)
        metadata = {"name": name, "labels": {FILESYSTEM_LABEL: handle.name[:63].strip("-_.")}}
        volume = {**spec, "claimRef": {"namespace": namespace, "name": name}}
        claim = {
            "accessModes": spec["accessModes"],
            "resources": {"requests": spec["capacity"]},
            "storageClassName": "",
            "volumeName": name,
        }
        common = {"apiVersion": "v1", "metadata": metadata}
        self.filesystems.append(
            (
                {**common, "kind": "PersistentVolume", "spec": volume},
                {**common, "kind": "PersistentVolumeClaim", "spec": claim},
            )
        )
        return Volume({_CLAIM: {"claimName": name}}, {"mountPath": handle.mount_path})


def _same_claim(one: Json, other: Json) -> bool:
    return bool(one.get(_CLAIM, {}).get("claimName") == other[_CLAIM].get("claimName"))


def _persistent_volume(handle: FilesystemHandle, volume_handle: str) -> Json:
    """The `spec` of a PersistentVolume. `volume_handle` must be unique in the cluster."""
    handle.require_azure("volumes")
    return {
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": f"{handle.capacity_tib}Ti"},
        "persistentVolumeReclaimPolicy": "Retain",
        "mountOptions": list(MOUNT_OPTIONS),
        "csi": {
            "driver": CSI_DRIVER,
            "volumeHandle": volume_handle,
            "volumeAttributes": {"mgs-ip-address": handle.address, "fs-name": LUSTRE_NAME},
        },
    }
