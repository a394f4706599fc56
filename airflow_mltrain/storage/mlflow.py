"""An MLflow server, through its REST API.

MLflow's own client takes its credentials, timeouts and retries from the process's variables, which
the trainings in one triggerer would share.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from airflow_mltrain.config.connections import extra_of, get_connection, mask
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable, causes, retry_after
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.units import parse_flag

_OWNER = "mltrain.owner"


class Missing(Refused):
    pass


class Exists(Refused):
    pass


class Mlflow:
    """Every call blocks, is sent once, and may raise `Refused` or `Unavailable`."""

    def __init__(self, conn_id: str, argument: str, timeout: float = 60) -> None:
        connection = get_connection(conn_id, argument)
        extra, password = extra_of(connection), (connection.password or "").strip()
        mask(password)
        self.login, self.has_password = (connection.login or "").strip(), bool(password)
        self.experiment: str | None = extra.get("experiment")
        self.conn_id, self._timeout = conn_id, timeout
        try:
            self.url = _address(connection.host, connection.schema, connection.port)
        except ValueError:
            fault = "has no host that is an MLflow server's address."
            fix = "Write it like 'https://mlflow.example.org', with no user or password in it."
            raise BadArgument(argument, conn_id, fault, fix) from None
        self._session = requests.Session()
        self._verify = _verify(extra.get("verify", True))
        if self.login:
            self._session.auth = self.login.encode(), password.encode()  # type: ignore[assignment]
        elif password:
            self._session.headers["Authorization"] = f"Bearer {password}"

    def ask(self, path: str, **query: Any) -> Json:
        return self._request("GET", f"mlflow/{path}", params=query)

    def send(self, path: str, method: str = "POST", **fields: Any) -> Json:
        return self._request(method, f"mlflow/{path}", json=fields)

    def upload(self, path: str, content: Iterable[bytes]) -> None:
        where = f"mlflow-artifacts/artifacts/{quote(path.lstrip('/'))}"
        self._request("PUT", where, data=content or b"")

    def run(self, run_id: str) -> Json | None:
        """None if it is not there, or was deleted."""
        with suppress(Missing):
            found: Json = self.ask("runs/get", run_id=run_id)["run"]
            return found if found["info"]["lifecycle_stage"] == "active" else None
        return None

    def run_for(self, name: str, experiment: str, owner: str, tags: Mapping[str, str]) -> Json:
        """Find the run that `owner` has made, or make it. `owner` needs no quoting."""
        experiment_id = self._experiment_id(experiment)
        found = self.send(
            "runs/search",
            experiment_ids=[experiment_id],
            filter=f"tags.`{_OWNER}` = '{owner}'",
            order_by=["attributes.start_time"],
            max_results=1,
        )
        run: Json = (found.get("runs") or [{}])[0] or self.send(
            "runs/create",
            experiment_id=experiment_id,
            run_name=name,
            start_time=milliseconds(),
            tags=as_pairs({**tags, _OWNER: owner}),
        )["run"]
        return run

    def page_of(self, run: Json) -> str:
        return (
            f"{self.url}/#/experiments/{run['info']['experiment_id']}/runs/{run['info']['run_id']}"
        )

    def _experiment_id(self, name: str) -> str:
        try:
            found = self.ask("experiments/get-by-name", experiment_name=name)["experiment"]
        except Missing:
            with suppress(Exists):  # The trials of a sweep come together.
                self.send("experiments/create", name=name)
            found = self.ask("experiments/get-by-name", experiment_name=name)["experiment"]
        if found["lifecycle_stage"] != "active":
            raise Refused(f"MLflow's experiment {name!r} is deleted.", "Restore it.")
        return str(found["experiment_id"])

    def _request(self, method: str, path: str, **content: Any) -> Json:
        start, url = f"MLflow at {self.url}", f"{self.url}/api/2.0/{path}"
        try:
            reply = self._session.request(
                method, url, timeout=self._timeout, verify=self._verify, **content
            )
        except OSError as error:
            raise Unavailable(f"{start} does not answer: {list(causes(error))[-1]}") from None
        said, status = _object_in(reply), reply.status_code
        if reply.ok and said is not None:
            return said
        code, words = (said or {}).get("error_code"), (said or {}).get("message", reply.reason)
        if status in (408, 429) or status >= 500:
            raise Unavailable(f"{start} answers {status}: {words}", retry_after(reply.headers))
        if status in (401, 403):
            fix = f"Check the login and the password, or the token, of {self.conn_id!r}."
            raise Refused(f"{start} refuses access: {words}.", fix)
        if not code:
            fix = f"Check the host of {self.conn_id!r}."
            raise Refused(f"{self.url} answers {status}, and not as MLflow does.", fix)
        if code == "RESOURCE_ALREADY_EXISTS":
            raise Exists(f"{start} says: {words}")
        # An alias that is not set is an invalid value.
        is_missing = code == "RESOURCE_DOES_NOT_EXIST" or "not found" in words
        raise (Missing if is_missing else Refused)(f"{start} says: {words}")


def as_pairs(values: Mapping[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in values.items()]


def as_dict(entity: Json, field: str) -> Json:
    return {each["key"]: each.get("value") for each in entity.get(field, ())}


def numbers_of(run: Json) -> dict[str, float]:
    """The latest value of each of its metrics, where that is finite."""
    latest = {name: float(it or 0) for name, it in as_dict(run.get("data", {}), "metrics").items()}
    return {name: value for name, value in latest.items() if math.isfinite(value)}


def milliseconds() -> int:
    return int(clock.now() * 1000)


def _object_in(reply: requests.Response) -> Json | None:
    with suppress(ValueError):
        return found if isinstance(found := reply.json(), dict) else None
    return None


def _address(host: str | None, scheme: str | None, port: int | None) -> str:
    """As the HTTP provider reads a connection. The host may be pasted from a browser."""
    host = (host or "").strip()
    parts = urlsplit(host if "://" in host else f"{(scheme or 'http').strip()}://{host}")
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError
    place = f"{parts.netloc}:{port}" if port and not parts.port else parts.netloc
    return f"{parts.scheme}://{place}{parts.path.rstrip('/')}"


def _verify(given: object) -> bool | str:
    """A flag, or the path of a file of certificates."""
    with suppress(BadArgument):
        return parse_flag("verify", given)
    return str(given)
