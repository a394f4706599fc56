"""Makes containers in Blob Storage with Azure's own client, since obstore cannot."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow_mltrain.config.connections import QUIET_LOG
from airflow_mltrain.model.errors import BadArgument, needs
from airflow_mltrain.model.urls import Url

from .azure_errors import translated
from .credentials import AzureCredentials, Credentials

if TYPE_CHECKING:
    from azure.storage.blob import BlobServiceClient

_TRANSPORT: dict[str, Any] = {"connection_timeout": 15, "read_timeout": 60, "retry_total": 0}
_OF_A_BAD_NAME = ("InvalidResourceName", "OutOfRangeInput")


def create_if_missing(url: Url, found: Credentials) -> None:
    """The buckets of other clouds are not ours to make, since each has a region and a price."""
    if not isinstance(found, AzureCredentials) or found.sas_token or found.anonymous:
        return
    with needs("airflow-mltrain[azure]", "Making a container"):
        from azure.core.exceptions import HttpResponseError, ResourceExistsError

        client = service(found)
    with translated(f"create the container {replace(url, path='')}"), client:
        try:
            # An identity may be allowed to use a container, but not to create one.
            if not client.get_container_client(url.bucket).exists():
                with contextlib.suppress(ResourceExistsError):
                    client.create_container(url.bucket)
        except HttpResponseError as error:
            if getattr(error, "error_code", None) not in _OF_A_BAD_NAME:
                raise
            fix = "Use 3 to 63 lower-case letters, digits and single hyphens."
            fault = f"has the container {url.bucket!r}, and Azure takes no such name."
            raise BadArgument("storage", str(url), fault, fix) from None


def service(found: AzureCredentials) -> "BlobServiceClient":
    from azure.storage.blob import BlobServiceClient

    key = found.account_key and {"account_name": found.account, "account_key": found.account_key}
    return BlobServiceClient(
        found.endpoint,
        key or found.sign_in(),
        logger=QUIET_LOG,
        connection_verify=found.transport.verify,
        proxies=dict(found.transport.proxies) or None,
        **_TRANSPORT,
    )
