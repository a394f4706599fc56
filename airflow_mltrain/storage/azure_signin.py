"""Reads who we are, and in which cloud, from an `azure` or `azure_batch` connection."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_mltrain.config.connections import extra_of, get_connection, mask
from airflow_mltrain.config.forms import trimmed
from airflow_mltrain.model.errors import BadArgument

from .entra import (
    Credential,
    DefaultChain,
    FirstOf,
    Identity,
    ManagedIdentity,
    ServicePrincipal,
    WorkloadIdentity,
)

if TYPE_CHECKING:
    from airflow.sdk import Connection


@dataclass(frozen=True)
class Cloud:
    authority: str
    management_endpoint: str
    batch_scope: str

    @property
    def management_scope(self) -> str:
        return f"{self.management_endpoint}/.default"


_CLOUDS = {
    "AzurePublicCloud": Cloud(
        "https://login.microsoftonline.com",
        "https://management.azure.com",
        "https://batch.core.windows.net//.default",
    ),
    "AzureUSGovernment": Cloud(
        "https://login.microsoftonline.us",
        "https://management.usgovcloudapi.net",
        "https://batch.core.usgovcloudapi.net//.default",
    ),
    "AzureChinaCloud": Cloud(
        "https://login.chinacloudapi.cn",
        "https://management.chinacloudapi.cn",
        "https://batch.chinacloudapi.cn//.default",
    ),
}
# The names in the file that `az ad sp create-for-rbac --json-auth` writes.
_KEY_FILE_FIELDS = {
    "activeDirectoryEndpointUrl": "authority",
    "resourceManagerEndpointUrl": "management_endpoint",
}


@dataclass(frozen=True)
class SharedKey:
    """A Batch account's name and key. It opens that account, and nothing else in Azure."""

    account: str
    key: str = field(repr=False)


@dataclass(frozen=True)
class SignIn:
    """One reading of a connection. It keeps its tokens: make a new one after `SignInExpired`."""

    conn_id: str
    identity: Identity | SharedKey
    cloud: Cloud
    subscription_id: str | None = None
    account_url: str | None = None
    ca_bundle: str | None = None

    @cached_property
    def credential(self) -> Credential:
        if isinstance(self.identity, SharedKey):
            raise BadArgument(
                "conn_id",
                self.conn_id,
                "holds a Batch account key, which cannot manage Azure resources.",
                "Use a managed identity, or a service principal: its client ID as the login, its "
                "secret as the password, and tenantId and subscriptionId in the extra.",
            )
        return Credential(self.conn_id, self.identity, self.cloud.authority, self.transport_options)

    @property
    def transport_options(self) -> dict[str, Any]:
        """Keywords for an SDK client, so that no call hangs, and none sleeps to try again."""
        return {
            "connection_timeout": 15,
            "read_timeout": 60,
            "retry_total": 0,
            "connection_verify": self.ca_bundle or True,
        }


def sign_in(conn_id: str) -> SignIn:
    """Read the connection. Nothing is sent until a token is needed."""
    found = from_connection(trimmed(get_connection(conn_id)), os.environ)
    if isinstance(found.identity, SharedKey):
        mask(found.identity.key)
    elif isinstance(found.identity, ServicePrincipal):
        mask(found.identity.secret)
    return found


def from_connection(connection: "Connection", environ: Mapping[str, str]) -> SignIn:
    conn_id = connection.conn_id
    if connection.conn_type not in (None, "", "azure", "azure_batch", "generic"):
        fault = f"is a connection of type {connection.conn_type!r}."
        raise BadArgument("conn_id", conn_id, fault, "Use one of type 'azure' or 'azure_batch'.")
    extra = extra_of(connection)
    extra = {**_key_file(conn_id, extra), **extra}
    return SignIn(
        conn_id,
        _identity(connection, extra, environ),
        _cloud(conn_id, extra),
        subscription_id=extra.get("subscriptionId"),
        account_url=extra.get("account_url"),
        ca_bundle=extra.get("ca_bundle"),
    )


def _identity(
    connection: "Connection", extra: Mapping[str, Any], environ: Mapping[str, str]
) -> Identity | SharedKey:
    login = extra.get("clientId") or connection.login
    password = extra.get("clientSecret") or connection.password
    tenant = extra.get("tenantId")
    if password:
        if login and tenant:
            return ServicePrincipal(tenant, login, password)
        if login and connection.conn_type != "azure":
            return SharedKey(login, password)
        lacking = "tenantId in its extra" if login else "login"
        fix = "Add it."
        raise BadArgument("conn_id", connection.conn_id, f"has a password but no {lacking}.", fix)

    # Without a password, an `azure_batch` connection's login is only the account's name.
    client = extra.get("managed_identity_client_id") or (login if tenant else None)
    if token_file := environ.get("AZURE_FEDERATED_TOKEN_FILE"):
        tenant = (
            extra.get("workload_identity_tenant_id") or tenant or environ.get("AZURE_TENANT_ID")
        )
        client = client or environ.get("AZURE_CLIENT_ID")
        if tenant and client:
            return WorkloadIdentity(tenant, client, token_file)
        fault = "does not say which workload identity to use."
        fix = "Add managed_identity_client_id and workload_identity_tenant_id to its extra."
        raise BadArgument("conn_id", connection.conn_id, fault, fix)
    if client:
        return ManagedIdentity(client)
    names = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")
    if all(environ.get(name) for name in names):
        return ServicePrincipal(*(environ[name] for name in names))
    # The chain has the managed identity too, but a variable can make it pass that over.
    return FirstOf((ManagedIdentity(environ.get("AZURE_CLIENT_ID")), DefaultChain()))


def _cloud(conn_id: str, extra: Mapping[str, Any]) -> Cloud:
    name = extra.get("cloud_environment", "AzurePublicCloud")
    if name not in _CLOUDS:
        fix = f"Use {', '.join(_CLOUDS)}."
        raise BadArgument("conn_id", conn_id, f"has cloud_environment {name!r}.", fix)
    changes = {"batch_scope": extra["batch_scope"]} if "batch_scope" in extra else {}
    for key in ("authority", "management_endpoint"):
        if key in extra:
            url = str(extra[key]).rstrip("/")
            changes[key] = url if "://" in url else f"https://{url}"
            if not changes[key].startswith("https://"):
                raise BadArgument(
                    "conn_id", conn_id, f"has {key} {url!r}. Tokens travel only over https://."
                )
    return replace(_CLOUDS[name], **changes)


def _key_file(conn_id: str, extra: Mapping[str, Any]) -> dict[str, Any]:
    try:
        path = extra.get("key_path")
        content = Path(path).read_bytes() if path else extra.get("key_json", {})
        values = json.loads(content) if isinstance(content, str | bytes) else content
        return {_KEY_FILE_FIELDS.get(name, name): value for name, value in values.items()}
    except (OSError, ValueError, AttributeError) as error:
        raise BadArgument(
            "conn_id",
            conn_id,
            f"has a key_path or key_json that cannot be read ({type(error).__name__}). It must be "
            "a JSON object with clientId, clientSecret and tenantId.",
        ) from None
