import json

import pytest

from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.credentials import (
    AzureCredentials,
    GoogleCredentials,
    S3Credentials,
    choose_connection,
    storage_credentials,
)
from airflow_mltrain.storage.entra import ServicePrincipal

ACME = ("acme", "https://acme.blob.core.windows.net")
SAS = "sv=1&sig=dummy-signature"


@pytest.fixture
def read(monkeypatch):
    def read(url, conn_type, **fields):
        monkeypatch.setenv("AIRFLOW_CONN_IT", json.dumps({"conn_type": conn_type, **fields}))
        return storage_credentials(parse_url("source", url), "it")

    return read


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"login": "acme", "password": "dummy-key"}, {"account_key": "dummy-key"}),
        ({"login": "acme", "password": f"?{SAS}"}, {"sas_token": SAS}),
        ({"extra": {"sas_token": f"{ACME[1]}/?{SAS}"}}, {"sas_token": SAS}),
        (
            {"extra": {"connection_string": "AccountName=acme;AccountKey=dummy-key=="}},
            {"account_key": "dummy-key=="},
        ),
        (
            {"host": "acme", "login": "app", "password": "dummy-key", "extra": {"tenant_id": "t"}},
            {"identity": ServicePrincipal("t", "app", "dummy-key")},
        ),
        ({"host": "acme.dfs.core.windows.net"}, {}),
    ],
)
def test_an_azure_connection_is_read_in_each_of_its_forms(read, fields, expected):
    found = read("abfs://ml/a", "wasb", **fields)
    assert found == AzureCredentials(*ACME, **expected)
    assert "dummy" not in repr(found)


def test_one_accounts_key_is_not_sent_to_another(read):
    with pytest.raises(Refused, match="holds a secret for 'acme'"):
        read("abfs://ml@other.dfs.core.windows.net", "wasb", login="acme", password="dummy-key")


def test_a_signed_url_needs_no_connection():
    url = parse_url("source", f"{ACME[1]}/ml/a?{SAS}")
    assert storage_credentials(url, None) == AzureCredentials(*ACME, sas_token=SAS)


def test_an_aws_connection_gives_its_keys_or_defers_to_its_provider(read):
    found = read("s3://ml", "aws", login="id", password="dummy-key", extra={"region_name": "r"})
    assert found == S3Credentials("id", "dummy-key", region="r")
    assert read("s3://ml", "aws", extra={"role_arn": "arn"}).provider_conn_id == "it"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_google_key_comes_from_a_file_or_from_the_connection(read, tmp_path, encoding):
    key = json.dumps({"private_key": "dummy-key"})
    (tmp_path / "key.json").write_text(key, encoding)
    for extra in ({"keyfile_dict": key}, {"key_path": str(tmp_path / "key.json")}):
        assert read("gs://ml", "google_cloud_platform", extra=extra) == GoogleCredentials(key)


def test_a_connection_of_another_cloud_is_refused(read):
    with pytest.raises(Refused, match="of type 'aws', which cannot open gs://ml"):
        read("gs://ml", "aws")


def test_the_configured_connection_serves_only_its_own_cloud(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_OURS", json.dumps({"conn_type": "aws"}))
    monkeypatch.setenv("AIRFLOW__MLTRAIN__STORAGE_CONN_ID", "ours")
    chosen = [choose_connection(parse_url("u", url), None, None) for url in ("s3://b", "gs://b")]
    assert chosen == ["ours", "google_cloud_default"]


def test_a_task_that_holds_the_configured_connection_opens_another_cloud_with_its_default(
    monkeypatch,
):
    monkeypatch.setenv("AIRFLOW_CONN_OURS", json.dumps({"conn_type": "aws"}))
    monkeypatch.setenv("AIRFLOW_CONN_WASB_DEFAULT", json.dumps({"conn_type": "wasb", "login": "a"}))
    monkeypatch.setenv("AIRFLOW__MLTRAIN__STORAGE_CONN_ID", "ours")
    url = parse_url("u", "abfs://ml/a")
    assert storage_credentials(url, "ours").conn_id == "wasb_default"
    with pytest.raises(Refused, match="source_conn_id='ours' is a connection of type 'aws'"):
        storage_credentials(url, "ours", "source_conn_id")
