"""Blob Storage for a pool's tasks: whose credentials open a URL, and what a node is given.

Azure's own client only makes containers and signs for them, which obstore cannot.
"""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs, quote

from azure.storage.blob import generate_blob_sas, generate_container_sas

from airflow_mltrain.config.connections import mask
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage import containers
from airflow_mltrain.storage.azure_errors import translated
from airflow_mltrain.storage.credentials import AzureCredentials, meant_for, storage_credentials
from airflow_mltrain.storage.store import Store

from ..handles import AccountHandle
from ..keys import storage_key

log = logging.getLogger(__name__)

_LONGEST_DELEGATION = 7 * 86400 - 900
_CLOCK_SKEW = 300


class Container:
    def __init__(self, url: Url, conn_id: str | None, account: AccountHandle | None) -> None:
        self.url = replace(url, path="")
        self.credentials = credentials(url, conn_id, account)
        self._delegation: Any = None

    def create_if_missing(self) -> None:
        containers.create_if_missing(self.url, self.credentials)

    def sign(self, permissions: str, until: float, blob: str | None = None) -> str:
        """Give a query that opens one blob, or else the container: Azure has nothing between."""
        found = self.credentials
        if found.anonymous or found.sas_token:
            self._check_lasts(found.sas_token or "", until)
            return found.sas_token or ""
        terms: dict[str, Any] = {"permission": permissions, "expiry": _utc(until + _CLOCK_SKEW)}
        if found.account_key:
            terms["account_key"] = found.account_key
        else:
            self._delegation = self._delegation or self._delegation_key(until)
            terms["user_delegation_key"] = self._delegation
        if blob:
            query = generate_blob_sas(found.account, self.url.bucket, blob, **terms)
        else:
            query = generate_container_sas(found.account, self.url.bucket, **terms)
        mask(quote(parse_qs(query)["sig"][0]))
        return query

    def _check_lasts(self, query: str, until: float) -> None:
        terms = parse_qs(query)
        for end in terms.get("se", []):
            if clock.from_iso(end) < until:
                raise Refused(
                    f"The signature for {self.url} ends at {end}, before the pool's lease does at "
                    f"{clock.show(until)}.",
                    "Use a longer signature, or a shorter lease=.",
                )
        # One that an identity signed also ends with its delegation key, which a short job may beat.
        for end in terms.get("ske", []):
            problem = f"The key that signed for {self.url} ends at {end}."
            if clock.from_iso(end) < clock.now():
                raise Refused(problem, "Make a new signature.")
            if clock.from_iso(end) < until:
                log.warning("%s A job that runs longer can store nothing after that.", problem)

    def _delegation_key(self, until: float) -> Any:
        if until - clock.now() > _LONGEST_DELEGATION:
            raise Refused(
                f"An identity can sign for {self.url} for under 7 days, and the pool's lease is "
                "longer.",
                "Use a shorter lease=, or a connection with the account's key.",
            )
        with translated(f"sign for {self.url}"), containers.service(self.credentials) as service:
            start, end = clock.now() - _CLOCK_SKEW, until + _CLOCK_SKEW
            return service.get_user_delegation_key(_utc(start), _utc(end))


class Signatures:
    """Signs for one task, until its lease ends."""

    def __init__(self, conn_id: str | None, account: AccountHandle | None, until: float) -> None:
        self._conn_id, self._account, self._until = conn_id, account, until
        self._containers: dict[object, Container] = {}

    def container(self, url: Url, conn_id: str | None = None) -> Container:
        if (key := (url.account, url.bucket, url.query, conn_id)) not in self._containers:
            self._containers[key] = Container(url, conn_id or self._conn_id, self._account)
        return self._containers[key]

    def sign(self, url: Url, permissions: str, conn_id: str | None = None) -> tuple[str, str]:
        """Give an address and a query. One that may only read opens this blob alone."""
        container, blob = self.container(url, conn_id), url.path if permissions == "r" else None
        address = f"{container.credentials.endpoint}/{url.bucket}/{quote(url.path)}".rstrip("/")
        return address, url.query or container.sign(permissions, self._until, blob)


def open_store(url: Url, conn_id: str | None, account: AccountHandle | None) -> Store:
    return Store(url, credentials(url, conn_id, account))


def credentials(url: Url, conn_id: str | None, account: AccountHandle | None) -> AzureCredentials:
    if account and (auto := account.storage) and not url.query:
        is_named = url.account or meant_for(url.kind, conn_id)
        if url.account == auto.account or (url.bucket == auto.container and not is_named):
            return AzureCredentials(
                auto.account, auto.blob_endpoint.rstrip("/"), storage_key(account)
            )
    found = storage_credentials(url, conn_id)
    assert isinstance(found, AzureCredentials)
    return found


def _utc(moment: float) -> datetime:
    return datetime.fromtimestamp(int(moment), UTC)
