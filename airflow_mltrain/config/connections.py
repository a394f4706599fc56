"""Reads Airflow's connections, and keeps their secrets out of the logs."""

import logging
from typing import TYPE_CHECKING, Any, TypeVar, cast

from airflow_mltrain.model.errors import BadArgument

if TYPE_CHECKING:
    from airflow.sdk import Connection

T = TypeVar("T")

LOCAL = "local"
"""The reserved `conn_id` that runs everything on this machine."""

QUIET_LOG = logging.Logger(__name__, logging.WARNING)
"""For an Azure SDK, which otherwise puts the headers of each request into the task's log."""


def get_connection(conn_id: str, argument: str = "conn_id") -> "Connection":
    from airflow.exceptions import AirflowNotFoundException
    from airflow.sdk import Connection

    try:
        connection: Connection = Connection.get(conn_id)
    except AirflowNotFoundException:
        fix = f"Add it under Admin > Connections, or pass conn_id={LOCAL!r} to run on this machine."
        raise BadArgument(argument, conn_id, "names no Airflow connection.", fix) from None
    return connection


def mask(secret: str | None) -> None:
    """Have Airflow hide this text in whatever this process logs from now on."""
    from airflow.sdk.log import mask_secret

    if secret:
        mask_secret(secret)


def without_masked(value: T) -> T:
    """Give this text or dict as Airflow would log it, with the secrets that it knows starred."""
    from airflow.sdk._shared.secrets_masker import redact

    return cast(T, redact(value))


def extra_of(connection: "Connection") -> dict[str, Any]:
    """Its extra, less the fields that a form left empty and the prefix that old forms added."""
    return {
        name.removeprefix(f"extra__{connection.conn_type}__"): value
        for name, value in connection.extra_dejson.items()
        if value not in (None, "")
    }
