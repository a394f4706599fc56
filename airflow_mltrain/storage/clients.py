"""Builds obstore's client for a bucket, and words its errors."""

import contextlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from obstore import exceptions
from obstore.store import AzureStore, GCSStore, S3Store

from airflow_mltrain.launcher.protocol import replies
from airflow_mltrain.model.errors import Refused, SignInExpired, Unavailable, needs
from airflow_mltrain.model.urls import Url, without_secrets

from .credentials import AzureCredentials, Credentials, GoogleCredentials, S3Credentials
from .renewal import patiently

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

Client = AzureStore | GCSStore | S3Store

LONGEST_SILENCE = timedelta(minutes=5)

# obstore keeps only the name and the text of what a credential provider raised.
_OF_SIGN_IN = re.compile(r"credential provider: (\w+): (.*)", re.DOTALL)
_STATUS = re.compile(r"status code: (\d{3})")
_SERVICE_WORDS = re.compile(r"<(Code|Message)>([^<\n]*)")


def open_client(
    url: Url, credentials: Credentials, retries: int, patience: timedelta | None = None
) -> Client:
    """A client for the whole bucket, which tries each request again up to `retries` times.

    `patience` is for one whole request, where all are small.
    """
    retry: RetryConfig = {"max_retries": retries, "retry_timeout": timedelta(minutes=3)}
    kind: type[Client]
    with storage_errors("open", url):
        if isinstance(credentials, AzureCredentials):
            kind, config = AzureStore, _azure(credentials)
        elif isinstance(credentials, GoogleCredentials):
            kind, config = GCSStore, _google(credentials)
        else:
            kind, config = S3Store, _s3(credentials, url.bucket)
        if patience:
            config["client_options"]["timeout"] = patience
        return kind(url.bucket, retry_config=retry, **config)


def _options(found: Credentials, headers: dict[str, str] | None = None) -> dict[str, Any]:
    scheme, verify = urlsplit(found.endpoint or "https:").scheme, found.transport.verify
    # The default limit of 30 s for a whole request would fail large parts on a slow line.
    options: ClientConfig = {
        "allow_http": scheme == "http",
        "allow_invalid_certificates": verify is False,
        "connect_timeout": timedelta(seconds=15),
        "read_timeout": LONGEST_SILENCE,
        "timeout": timedelta(hours=1),
        "default_headers": headers or {},
    }
    if isinstance(verify, str):
        try:
            options["root_certificate"] = Path(verify).read_bytes()
        except OSError as error:
            problem = f"The connection's certificates in {verify} cannot be read: {error.strerror}."
            raise Refused(problem, "Put the file on every worker and triggerer.") from None
    if proxy := dict(found.transport.proxies).get(scheme):
        options["proxy_url"] = proxy if "://" in proxy else f"http://{proxy}"
    return {"client_options": options}


def _azure(found: AzureCredentials) -> dict[str, Any]:
    config = _options(found) | {"account_name": found.account, "endpoint": found.endpoint}
    if found.anonymous:
        return config | {"skip_signature": True}
    # Given as settings, these would compete with whatever AZURE_* variables the worker has.
    if found.account_key:
        return config | _fixed(access_key=found.account_key)
    if found.sas_token:
        return config | _fixed(sas_token=found.sas_token)
    with needs("airflow-mltrain[azure]", "Signing in to Azure with no key"):
        from obstore.auth.azure import AzureCredentialProvider
    identity: Any = found.sign_in()
    return config | _renewed(AzureCredentialProvider(identity))


def _s3(found: S3Credentials, bucket: str) -> dict[str, Any]:
    if found.anonymous:
        signing: dict[str, Any] = {"skip_signature": True}
    elif found.access_key_id and not found.provider_conn_id:
        signing = _fixed(
            access_key_id=found.access_key_id,
            secret_access_key=found.secret_access_key,
            token=found.session_token,
        )
    elif found.provider_conn_id or _is_installed("airflow.providers.amazon"):
        found, signing = _through_amazons_provider(found)
    else:
        signing = {}  # obstore finds the machine's identity, though no profile.
    region = found.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    config = _options(found) | signing | {"region": region or "us-east-1"}
    if endpoint := found.endpoint:
        hosted = endpoint.replace("://", f"://{bucket}.", 1)
        config["endpoint"] = hosted if found.is_virtual_hosted else endpoint
    styles = {"virtual_hosted_style_request": found.is_virtual_hosted}
    return config | styles | {"request_payer": found.requester_pays}


def _through_amazons_provider(found: S3Credentials) -> tuple[S3Credentials, dict[str, Any]]:
    """A profile may hold a region, an endpoint and an addressing style as well."""
    with needs("airflow-mltrain[aws]", "A connection with a role or a profile"):
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook
    hook = S3Hook(found.conn_id, region_name=found.region or os.environ.get("AWS_REGION"))
    session, client = patiently(hook.get_session), patiently(hook.get_conn).meta

    def renew() -> dict[str, Any]:
        if not (credentials := session.get_credentials()):
            fix = "Give it a key, a role or a profile."
            raise Refused(
                f"Neither the connection {found.conn_id!r} nor this machine has any.", fix
            )
        keys = credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            # boto3 renews keys with under 15 minutes left, so these last at least so long.
            "expires_at": datetime.now(UTC) + timedelta(minutes=10),
        }

    is_hosted = (client.config.s3 or {}).get("addressing_style") == "virtual"
    where = {"region": session.region_name, "endpoint": client.endpoint_url.rstrip("/")}
    return replace(found, is_virtual_hosted=is_hosted, **where), _renewed(renew)


def _google(found: GoogleCredentials) -> dict[str, Any]:
    # Or Google unpacks an object with Content-Encoding: gzip, and gives no size and no range.
    headers = {"Accept-Encoding": "gzip"}
    headers |= {"x-goog-user-project": found.billing_project} if found.billing_project else {}
    config = _options(found, headers) | ({"base_url": found.endpoint} if found.endpoint else {})
    if found.anonymous:
        # Uploads ask for a token even with skip_signature, and would search the machine for one.
        return config | {"skip_signature": True} | _fixed(token="")
    if found.service_account_json and not found.provider_conn_id:
        return config | {"service_account_key": found.service_account_json}
    if found.provider_conn_id or _is_installed("airflow.providers.google"):
        with needs("airflow-mltrain[google]", "A connection that impersonates or federates"):
            from airflow.providers.google.common.hooks.base_google import GoogleBaseHook
            from obstore.auth.google import GoogleCredentialProvider
        hook = GoogleBaseHook(found.conn_id, list(found.impersonation_chain) or None)
        return config | _renewed(GoogleCredentialProvider(patiently(hook.get_credentials)))
    return config


def _is_installed(provider: str) -> bool:
    return importlib.util.find_spec(provider) is not None


def _renewed(fetch: Callable[[], Any]) -> dict[str, Any]:
    return {"credential_provider": lambda: patiently(fetch)}


def _fixed(**secret: str | None) -> dict[str, Any]:
    return {"credential_provider": lambda: {**secret, "expires_at": None}}


@contextlib.contextmanager
def storage_errors(verb: str, url: Url) -> Iterator[None]:
    """Turn obstore's errors into ours. FileNotFoundError is left only for a missing object."""
    try:
        yield
    except (exceptions.BaseError, FileNotFoundError) as error:
        # The original holds the request's URL, and so perhaps a signature.
        raise _explain(error, verb, url) from None


def _explain(error: Exception, verb: str, url: Url) -> Exception:
    text = without_secrets(str(error).partition("\n\nDebug source:")[0])
    status = int(match[1]) if (match := _STATUS.search(text)) else None
    words = ": ".join(part for _, part in _SERVICE_WORDS.findall(text)) or text[:500]
    start = f"Cannot {verb} {url}"
    if sign_in := _OF_SIGN_IN.search(text):
        passing = {kind.__name__: kind for kind in (Unavailable, SignInExpired)}
        return passing.get(sign_in[1], Refused)(f"{start}: {sign_in[2]}")
    if replies.is_archived(text):
        return Refused(f"{start}: it is archived.", replies.RESTORE_IT)
    if re.search("NoSuchBucket|ContainerNotFound", text):
        fix = "Create it, or correct the name."
        return Refused(f"{start}: {url.bucket!r} does not exist.", fix)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(f"{start}: it does not exist.")
    if isinstance(error, exceptions.PreconditionError):
        return Unavailable(f"{start}: it changed while it was being read. Run the task again.")
    if isinstance(error, exceptions.InvalidPathError) or "Encountered object with invalid" in text:
        return Refused(
            f"{start}: a key has '//', '.', '..' or a control character in it, so it cannot be a "
            "file's name.",
            f"Rename or delete that object. {words}",
        )
    if re.search("ExpiredToken|TokenRefreshRequired", text):
        return SignInExpired(f"{start}: {words}")
    if "redirect without LOCATION" in text:
        return Refused(f"{start}: it is in another region.", "Set region_name in the connection.")
    denied = exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
    if isinstance(error, denied) or status in (401, 403):
        return Refused(
            f"{start}: access was refused ({words}).",
            f"Check that the connection's credentials are current, and that they may {verb} there.",
        )
    if (status and 400 <= status < 500 and status not in (408, 429)) or verb == "open":
        return Refused(f"{start}: {words}")
    return Unavailable(f"{start}: {words}")
