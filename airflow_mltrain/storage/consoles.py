"""Pages in the clouds' consoles. They ask for the viewer's own sign-in, so none is signed."""

from urllib.parse import quote

from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.urls import parse_url

# Azure's portal finds an account only by its resource id, which a service's URL does not hold.
_AZURE_STORAGE_ACCOUNTS = "https://portal.azure.com/#browse/Microsoft.Storage%2FStorageAccounts"


def output_page(backend: str, output_uri: str | None) -> str | None:
    """Give the page that lists a job's output, if a console has one."""
    if backend == LOCAL:  # A folder plays the bucket.
        return None
    try:
        url = parse_url("output_uri", output_uri)
    except BadArgument:
        return None
    path = quote(url.path, errors="replace")
    if url.kind == "gs":
        return f"https://console.cloud.google.com/storage/browser/{url.bucket}/{path}"
    if url.kind == "s3":
        prefix = f"{path}/".lstrip("/")
        return f"https://s3.console.aws.amazon.com/s3/buckets/{url.bucket}?prefix={prefix}"
    return _AZURE_STORAGE_ACCOUNTS if url.kind == "azure" else None
