"""Tells rclone, on the node, how to open a bucket. It reads its settings from variables."""

from dataclasses import dataclass, field

from .credentials import AzureCredentials, Credentials, GoogleCredentials, S3Credentials
from .entra import ServicePrincipal


@dataclass(frozen=True)
class Remote:
    options: dict[str, str | None]
    secret_options: dict[str, str | None] = field(default_factory=dict, repr=False)


def remote_for(credentials: Credentials, bucket: str) -> Remote:
    """Where a connection holds no key, `env_auth` signs in as the pod's service account."""
    if isinstance(credentials, AzureCredentials):
        return _azure(credentials, bucket)
    return _s3(credentials) if isinstance(credentials, S3Credentials) else _google(credentials)


def variables(remote: str, options: dict[str, str | None]) -> dict[str, str]:
    return {f"RCLONE_CONFIG_{remote}_{key}".upper(): text for key, text in options.items() if text}


def _azure(credentials: AzureCredentials, container: str) -> Remote:
    # Checking a container takes the right to create one, which a narrow credential lacks.
    options: dict[str, str | None] = {"type": "azureblob", "no_check_container": "true"}
    if token := credentials.sas_token:
        return Remote(options, {"sas_url": f"{credentials.endpoint}/{container}?{token}"})
    options |= {"account": credentials.account, "endpoint": credentials.endpoint}
    if credentials.account_key or credentials.anonymous:
        return Remote(options, {"key": credentials.account_key})
    if isinstance(identity := credentials.identity, ServicePrincipal) and identity.secret:
        options |= {"tenant": identity.tenant_id, "client_id": identity.client_id}
        return Remote(options, {"client_secret": identity.secret})
    return Remote({**options, "env_auth": "true"})


def _s3(credentials: S3Credentials) -> Remote:
    options = {
        "type": "s3",
        "provider": "Other" if credentials.endpoint else "AWS",
        "endpoint": credentials.endpoint,
        "region": credentials.region,
        "force_path_style": "false" if credentials.is_virtual_hosted else None,
        "requester_pays": "true" if credentials.requester_pays else None,
        # Not an option of a remote. The launcher passes it on.
        "no_check_certificate": "true" if credentials.transport.verify is False else None,
        "no_check_bucket": "true",
    }
    if credentials.anonymous:
        return Remote(options)
    # A key that serves only to assume a role does not open the bucket itself.
    if credentials.provider_conn_id or not credentials.secret_access_key:
        return Remote({**options, "env_auth": "true"})
    secrets = {
        "access_key_id": credentials.access_key_id,
        "secret_access_key": credentials.secret_access_key,
        "session_token": credentials.session_token,
    }
    return Remote(options, secrets)


def _google(credentials: GoogleCredentials) -> Remote:
    options = {
        "type": "gcs",
        "endpoint": credentials.endpoint and f"{credentials.endpoint}/storage/v1/",
        "bucket_policy_only": "true",
        "user_project": credentials.billing_project,
        "no_check_bucket": "true",
    }
    if credentials.anonymous:
        return Remote({**options, "anonymous": "true"})
    if credentials.provider_conn_id or not credentials.service_account_json:
        return Remote({**options, "env_auth": "true"})
    return Remote(options, {"service_account_credentials": credentials.service_account_json})
