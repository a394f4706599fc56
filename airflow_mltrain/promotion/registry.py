"""A registered model in MLflow, and one of its aliases."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce

from msgspec.structs import replace

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json, Unreadable
from airflow_mltrain.storage.mlflow import Exists, Missing, Mlflow, as_dict, as_pairs, numbers_of

from . import artifacts
from .formats import Current, Version
from .output import Output
from .rule import Rule

log = logging.getLogger(__name__)

_ID, _RECORD = "mltrain.id", "mltrain.version"
_LONGEST_RACE = 600.0


class Registry:
    """MLflow cannot move an alias on a condition.

    So a promotion tags its version with a claim, moves the alias, and then gives it to the best of
    the claims that raced. Whoever moves it last has seen them all.
    """

    def __init__(self, server: Mlflow, name: str, alias: str, rule: Rule) -> None:
        self._server, self._name, self._alias, self._rule = server, name, alias, rule
        self._claim = f"mltrain.alias.{alias}"
        self._seen: str | None = None

    def __str__(self) -> str:
        return f"models:/{self._name}@{self._alias}"

    def find(self, version_id: str) -> Version | None:
        copies = self._copies_of(version_id)
        return Version.read(as_dict(copies[0], "tags").get(_RECORD)) if copies else None

    def number_of(self, version_id: str) -> str:
        return str(self._copies_of(version_id)[0]["version"])

    def keep(self, version: Version, output: Output, storage_conn_id: str | None) -> None:
        if not self._copies_of(version.id):
            with suppress(Exists):
                self._server.send("registered-models/create", name=self._name)
            fields = artifacts.source_for(self._server, version, output, storage_conn_id)
            tags = as_pairs({_ID: version.id, _RECORD: version.to_text()})
            self._server.send("model-versions/create", name=self._name, tags=tags, **fields)
        # To register is not idempotent, and two runs that share a cached model may both have.
        for extra in self._copies_of(version.id)[1:]:
            with suppress(Missing):
                self._on_version("model-versions/delete", extra["version"], method="DELETE")

    def current(self) -> Current | None:
        try:
            asked = {"name": self._name, "alias": self._alias}
            found = self._server.ask("registered-models/alias", **asked)["model_version"]
        except Missing:
            self._seen = None
            return None
        current = self._claim_of(found) or self._set_by_hand(found)
        self._seen = current.id
        return current

    def replace(self, new: Current) -> None:
        number = self.number_of(new.id)
        new = replace(new, uri=f"models:/{self._name}/{number}")
        self._on_version("model-versions/set-tag", number, key=self._claim, value=new.to_text())
        if new.id != self._seen:
            self._point_at(new)

    def settle(self, own: Current) -> Current | None:
        while True:
            claims = sorted(filter(None, map(self._claim_of, self._versions())), key=_when)
            since = [it for it in claims if _when(it) > _when(own) - _LONGEST_RACE]
            # Racers claim one number. With none, the alias may since have been moved by hand.
            if not any(_has_raced(each, own) for each in since):
                return None
            winner = reduce(self._better, [it for it in since if it.number >= own.number])
            if (current := self.current()) and current.id == winner.id:
                return winner
            self._point_at(winner)

    def _point_at(self, claim: Current) -> None:
        self._on_version("registered-models/alias", self.number_of(claim.id), alias=self._alias)

    def _better(self, first: Current, later: Current) -> Current:
        """Every racer must get the same answer, and one that took its turn has been judged."""
        with suppress(BadArgument, KeyError):
            if later.previous != first.id:
                is_late = first.is_forced and later.number == first.number
                return first if is_late or self._rule.objection(later, first) else later
        return later

    def _on_version(self, path: str, number: str, **fields: str) -> None:
        self._server.send(path, name=self._name, version=number, **fields)

    def _versions(self) -> list[Json]:
        found, page = list[Json](), Json()
        while True:
            named = f"name = '{self._name}'"
            reply = self._server.ask(
                "model-versions/search", filter=named, max_results=1000, **page
            )
            found += reply.get("model_versions", [])
            if not (token := reply.get("next_page_token")):
                return sorted(found, key=lambda each: int(each["version"]))
            page = {"page_token": token}

    def _copies_of(self, version_id: str) -> list[Json]:
        return [each for each in self._versions() if as_dict(each, "tags").get(_ID) == version_id]

    def _claim_of(self, found: Json) -> Current | None:
        with suppress(Unreadable):
            return Current.read(as_dict(found, "tags").get(self._claim))
        return None

    def _set_by_hand(self, found: Json) -> Current:
        """A version that others registered has the metrics of its run."""
        created = datetime.fromtimestamp(int(found["creation_timestamp"]) / 1000, UTC)
        try:
            current = Current.read(as_dict(found, "tags").get(_RECORD))
        except Unreadable:
            run = found.get("run_id") and self._server.run(found["run_id"])
            current = Current(id=str(found["version"]), metrics=numbers_of(run) if run else {})
        return replace(current, order=clock.to_order(created))


def _when(claim: Current) -> float:
    return claim.promoted_at


def _has_raced(other: Current, own: Current) -> bool:
    is_close = abs(_when(other) - _when(own)) < _LONGEST_RACE
    return is_close and other.number == own.number and other.id != own.id
