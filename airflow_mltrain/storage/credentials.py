"""What an Airflow storage connection says, as plain values."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, quote, urlsplit

from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL, extra_of, get_connection, mask
from airflow_mltrain.config.forms import trimmed
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.urls import Url

from .entra import Credential, DefaultChain, ServicePrincipal

if TYPE_CHECKING:
    from airflow.sdk import Connection

_CONNECTION_TYPES = {"azure": ("wasb", "adls"), "s3": ("aws",), "gs": ("google_cloud_platform",)}
_DEFAULT_CONNECTIONS = {"azure": "wasb_default", "s3": "aws_default", "gs": "google_cloud_default"}
_EXTRAS = {"azure": "azure", "s3": "aws", "gs": "google"}
# With these, a key in the connection is not what opens the bucket.
_AWS_INDIRECT = ("role_arn", "profile_name", "session_kwargs")
_GOOGLE_INDIRECT = ("key_secret_name", "credential_config_file", "impersonation_chain")


@dataclass(frozen=True)
class Transport:
    """How to get to the service. The proxies are the worker's alone."""

    proxies: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    verify: bool | str = True
    """Or the path of a file of certificates."""

    @classmethod
    def of(cls, proxies: dict[str, str] | None, verify: object) -> "Transport":
        for proxy in (proxies or {}).values():
            mask(urlsplit(proxy).password)
        is_file = isinstance(verify, str) and verify.lower() not in ("true", "false")
        checks = str(verify) if is_file else str(verify).lower() != "false"
        return cls(tuple((proxies or {}).items()), checks)


@dataclass(frozen=True)
class AzureCredentials:
    account: str
    endpoint: str
    """The Blob service, with no slash at the end. A container is at `endpoint/container`."""
    account_key: str | None = field(default=None, repr=False)
    sas_token: str | None = field(default=None, repr=False)
    """With no leading `?`."""
    identity: ServicePrincipal | DefaultChain = field(default_factory=DefaultChain)
    """It counts where there is no key and no SAS, and access is not `anonymous`."""
    authority: str | None = None
    anonymous: bool = False
    transport: Transport = Transport()
    conn_id: str = field(default="", compare=False)

    def sign_in(self) -> Credential:
        return Credential(self.conn_id, self.identity, self.authority, {})


@dataclass(frozen=True)
class S3Credentials:
    """With no key, and not `anonymous`, the machine's own identity is meant."""

    access_key_id: str | None = None
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    region: str | None = None
    endpoint: str | None = None
    anonymous: bool = False
    is_virtual_hosted: bool = False
    requester_pays: bool = False
    transport: Transport = Transport()
    provider_conn_id: str | None = None
    """Set if the connection assumes a role or names a profile, which the fields here leave out."""
    conn_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class GoogleCredentials:
    """With no key, and not `anonymous`, application default credentials are meant."""

    service_account_json: str | None = field(default=None, repr=False)
    endpoint: str | None = None
    anonymous: bool = False
    provider_conn_id: str | None = None
    """Set if the connection impersonates or federates, which the fields here leave out."""
    impersonation_chain: tuple[str, ...] = ()
    """A task's own, in place of the connection's."""
    billing_project: str | None = None
    """Pays for a requester-pays bucket."""
    transport: Transport = Transport()
    conn_id: str = field(default="", compare=False)


Credentials = AzureCredentials | S3Credentials | GoogleCredentials


def choose_connection(url: Url, explicit: str | None, task_conn_id: str | None) -> str | None:
    """Name the connection for a bucket, or None if the URL carries its own signature.

    In order: the one given for this URL, the task's own if it is a storage connection of that
    cloud, `[mltrain] storage_conn_id` if it is one, and the default of that cloud's provider.
    """
    if explicit or url.query:
        return explicit
    configured = settings.get("storage_conn_id")
    for argument, conn_id in (("conn_id", task_conn_id), ("[mltrain] storage_conn_id", configured)):
        if conn_id and conn_id != LOCAL and _opens(url.kind, conn_id, argument):
            return conn_id
    return _DEFAULT_CONNECTIONS[url.kind]


def meant_for(kind: str, storage_conn_id: str | None) -> str | None:
    """Give a task's `storage_conn_id`, unless that is the default for all and another cloud's."""
    if storage_conn_id != settings.get("storage_conn_id"):
        return storage_conn_id
    is_meant = storage_conn_id and _opens(kind, storage_conn_id, "[mltrain] storage_conn_id")
    return storage_conn_id if is_meant else None


def _opens(kind: str, conn_id: str, argument: str) -> bool:
    return get_connection(conn_id, argument).conn_type in _CONNECTION_TYPES[kind]


def storage_credentials(
    url: Url, conn_id: str | None, argument: str = "storage_conn_id"
) -> Credentials:
    """Read the credentials for a bucket, and mask them. None means `choose_connection`'s choice."""
    if not url.is_bucket:
        raise ValueError(f"{url} is not in an object store.")
    _mask_query(url.query)
    if argument == "storage_conn_id":
        conn_id = meant_for(url.kind, conn_id)
    conn_id = choose_connection(url, conn_id, None)
    if conn_id is None:
        if not (url.account and url.endpoint):
            raise BadArgument(
                argument, None, f"is needed, since {url} has a signature but names no account."
            )
        return AzureCredentials(url.account, url.endpoint, sas_token=url.query)
    connection = trimmed(get_connection(conn_id, argument))
    if connection.conn_type not in _CONNECTION_TYPES[url.kind]:
        fault = f"is a connection of type {connection.conn_type!r}, which cannot open {url}."
        fix = (
            f"Name one of type {' or '.join(map(repr, _CONNECTION_TYPES[url.kind]))}, which "
            f"Airflow's form offers once airflow-mltrain[{_EXTRAS[url.kind]}] is installed."
        )
        raise BadArgument(argument, conn_id, fault, fix)
    extra = extra_of(connection)
    if url.kind == "azure":
        transport = Transport.of(extra.get("proxies"), _verify(extra, "connection_verify"))
        return replace(_for_url(_azure(connection, extra, url), url, conn_id), transport=transport)
    return _s3(connection, extra) if url.kind == "s3" else _google(connection, extra)


def _azure(connection: "Connection", extra: dict[str, Any], url: Url) -> AzureCredentials:
    """Follows the order in which the Azure provider's WasbHook tries the fields."""
    if text := extra.get("connection_string"):
        return replace(_from_connection_string(text), conn_id=connection.conn_id)
    sas_token, tenant_id = extra.get("sas_token"), extra.get("tenant_id")
    host = extra.get("account_url") or connection.host
    if sas_token and sas_token.startswith(("https://", "http://")):
        host, _, sas_token = sas_token.partition("?")
    login = None if tenant_id else connection.login
    if host and ("." in host or "://" in host):
        account, endpoint = _account_and_endpoint(host)
    else:
        name = (host or login) if connection.conn_type == "adls" else (login or host)
        account = name or url.account or ""
        endpoint = f"https://{account}.blob.core.windows.net"
    found = AzureCredentials(account, endpoint, conn_id=connection.conn_id)
    if tenant_id:
        mask(connection.password)
        principal = ServicePrincipal(tenant_id, connection.login or "", connection.password or "")
        authority = extra.get("client_secret_auth_config", {}).get("authority")
        return replace(found, identity=principal, authority=authority)
    secret = (
        extra.get("shared_access_key")
        or sas_token
        or connection.password
        or extra.get("account_key")
    )
    if secret:
        return _with_secret(found, secret)
    ids = extra.get("managed_identity_client_id"), extra.get("workload_identity_tenant_id")
    return replace(found, identity=DefaultChain(*ids), anonymous=_is_true(extra.get("anon")))


def _from_connection_string(text: str) -> AzureCredentials:
    mask(text)
    pairs = (part.strip().partition("=") for part in text.split(";"))
    fields = {name.lower(): value for name, _, value in pairs}
    account = fields.get("accountname", "")
    if endpoint := fields.get("blobendpoint"):
        named, endpoint = _account_and_endpoint(endpoint)
        account = account or named
    else:
        protocol = fields.get("defaultendpointsprotocol", "https")
        endpoint = f"{protocol}://{account}.blob.{fields.get('endpointsuffix', 'core.windows.net')}"
    secret = fields.get("accountkey") or fields.get("sharedaccesssignature")
    found = AzureCredentials(account, endpoint, anonymous=not secret)
    return _with_secret(found, secret) if secret else found


def _account_and_endpoint(host: str) -> tuple[str, str]:
    parts = urlsplit(host if "://" in host else f"https://{host}")
    netloc = parts.netloc.replace(".dfs.core.", ".blob.core.")
    # An emulator has the account in its path. On Azure a path there is a container.
    if (first := parts.path.strip("/").partition("/")[0]) and ".blob." not in netloc:
        return first, f"{parts.scheme}://{netloc}/{first}"
    return netloc.partition(".")[0], f"{parts.scheme}://{netloc}"


def _with_secret(found: AzureCredentials, secret: str) -> AzureCredentials:
    """People put keys and signatures in each other's fields, and Azure's SDK takes that."""
    if "sig" in parse_qs(token := secret.removeprefix("?")):
        _mask_query(token)
        return replace(found, sas_token=token)
    mask(secret)
    return replace(found, account_key=secret)


def _for_url(found: AzureCredentials, url: Url, conn_id: str) -> AzureCredentials:
    """A URL that names its account, or holds a signature, outranks the connection."""
    if url.account and url.endpoint and url.account != found.account:
        if (found.account_key or found.sas_token) and not url.query:
            raise Refused(
                f"{url} is in the account {url.account!r}, but the connection {conn_id!r} holds a "
                f"secret for {found.account!r}.",
                f"Name a connection for {url.account!r}.",
            )
        found = replace(found, account=url.account, endpoint=url.endpoint)
    if not found.account:
        fix = (
            "Put the account's URL in the connection's host, or write "
            "abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/path."
        )
        raise Refused(f"Neither {url} nor the connection {conn_id!r} names a storage account.", fix)
    if url.query:
        return AzureCredentials(found.account, found.endpoint, sas_token=url.query)
    return found


def _s3(connection: "Connection", extra: dict[str, Any]) -> S3Credentials:
    has_login = bool(connection.login and connection.password)
    service, config = extra.get("service_config", {}).get("s3", {}), extra.get("config_kwargs", {})
    endpoint = service.get("endpoint_url")
    found = S3Credentials(
        access_key_id=connection.login if has_login else extra.get("aws_access_key_id"),
        secret_access_key=connection.password if has_login else extra.get("aws_secret_access_key"),
        session_token=extra.get("aws_session_token"),
        region=extra.get("region_name"),
        endpoint=(endpoint or extra.get("endpoint_url", "")).rstrip("/") or None,
        anonymous=config.get("signature_version") == "unsigned",
        is_virtual_hosted=config.get("s3", {}).get("addressing_style") == "virtual",
        requester_pays=_is_true(service.get("requester_pays", extra.get("requester_pays"))),
        transport=Transport.of(config.get("proxies"), _verify(extra, "verify")),
        provider_conn_id=connection.conn_id if extra.keys() & _AWS_INDIRECT else None,
        conn_id=connection.conn_id,
    )
    mask(found.secret_access_key)
    mask(found.session_token)
    return found


def _google(connection: "Connection", extra: dict[str, Any]) -> GoogleCredentials:
    key = extra.get("keyfile_dict")
    try:
        if key is None and "key_path" in extra:
            key = Path(extra["key_path"]).read_bytes()
        key = json.loads(key) if isinstance(key, str | bytes) else key
    except (OSError, ValueError) as error:
        why = error if isinstance(error, OSError) else "it is not JSON"
        raise Refused(
            f"The key of the connection {connection.conn_id!r} cannot be read: {why}."
        ) from None
    if key:
        mask(key.get("private_key"))
    is_federated = key and key.get("type", "service_account") != "service_account"
    is_indirect = is_federated or extra.keys() & _GOOGLE_INDIRECT
    return GoogleCredentials(
        service_account_json=json.dumps(key) if key else None,
        endpoint=extra.get("gcs.endpoint", "").rstrip("/") or None,
        anonymous=_is_true(extra.get("is_anonymous")),
        provider_conn_id=connection.conn_id if is_indirect else None,
        billing_project=extra.get("quota_project_id"),
        transport=Transport.of(None, extra.get("ca_bundle")),
        conn_id=connection.conn_id,
    )


def _verify(extra: dict[str, Any], field_of_hook: str) -> object:
    """`ca_bundle` is ours, and the same for every cloud."""
    said = extra.get(field_of_hook, True)
    return extra.get("ca_bundle", True) if _is_true(said) else said


def _mask_query(query: str) -> None:
    mask(query)
    for signature in parse_qs(query).get("sig", []):
        mask(signature)
        mask(quote(signature, safe=""))


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"
