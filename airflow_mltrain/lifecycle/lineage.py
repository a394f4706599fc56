"""Which data a job reads, and which model it made."""

from collections.abc import Mapping
from typing import Any, Self

from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.formats import Format, Json
from airflow_mltrain.model.spec import JobSpec, Lease
from airflow_mltrain.model.urls import Url, local_stand_in, parse_url
from airflow_mltrain.storage.datasets import Dataset, dataset_of

SOURCES_KEY = "mltrain_sources"


class Sources(Format, frozen=True, kw_only=True):
    """The XCom `mltrain_sources`, for a sensor. The first release would refuse it in the handle."""

    urls: dict[str, str]
    """By the input's name."""
    conn_ids: dict[str, str]
    """For the inputs that name their own."""
    storage_conn_id: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Go by a training's parsed arguments, since making its `JobSpec` packs the code."""
        lease = next((each for each in given.values() if isinstance(each, Lease)), None)
        is_local = (given.get("conn_id") or (lease and lease.conn_id)) == LOCAL
        urls, conn_ids = {}, {}
        for name, each in given.get("inputs", {}).items():
            options = each if isinstance(each, dict) else {"url": each}
            if url := options["url"]:
                urls[name] = str(_played(url) if is_local else url)
            if "conn_id" in options:
                conn_ids[name] = options["conn_id"]
        storage_conn_id = given.get("storage_conn_id", lease.storage_conn_id if lease else None)
        return cls(urls=urls, conn_ids=conn_ids, storage_conn_id=storage_conn_id)

    @classmethod
    def of_job(cls, spec: JobSpec) -> Self:
        inputs: Json = dict(spec.inputs)
        for name, options in spec.input_options.items():
            if options.conn_id and name in inputs:
                inputs[name] = {"url": inputs[name], "conn_id": options.conn_id}
        own = {"conn_id": spec.conn_id, "storage_conn_id": spec.storage_conn_id}
        return cls.of({"inputs": inputs, **own})

    def datasets(self, result: Json | None) -> tuple[list[Dataset], list[Dataset]]:
        """There is no model until there is a result, which also tells a `PreviousOutput`."""
        result = result or {}
        read = {name: each["url"] for name, each in result.get("inputs", {}).items()} | self.urls
        inputs = [self._dataset(url, self.conn_ids.get(name)) for name, url in read.items() if url]
        return inputs, [self._dataset(model)] if (model := result.get("output_uri")) else []

    def _dataset(self, url: str, conn_id: str | None = None) -> Dataset:
        return dataset_of(parse_url("inputs", url), conn_id, self.storage_conn_id)


def _played(url: Url) -> object:
    return url if url.kind == "http" else local_stand_in(url, settings.local_root())
