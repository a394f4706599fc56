import json
import traceback

import pytest

from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.urls import parse_url
from tests.support.network import free_port
from tests.support.stores import Store


def check_round_trip(store):
    assert (store.read("a/b"), store.exists("a/b"), store.list()) == (None, False, {})
    store.write("a/b", b"hello")
    store.write("ab ü#?%20", b"")
    assert (store.read("a/b"), store.exists("a/b")) == (b"hello", True)
    assert [store.read("a/b", start) for start in (3, 5, 9)] == [b"lo", b"", b""]
    assert store.list() == {"a/b": 5, "ab ü#?%20": 0}
    assert store.list("a") == {"a/b": 5}
    store.delete("a/b")
    store.delete("a/b")
    assert store.read("a/b") is None


def test_a_bucket_gives_back_what_was_written(server):
    check_round_trip(Store(parse_url("storage", f"{server.new_url()}/runs"), server.conn_id))


def test_a_folder_gives_back_what_was_written(tmp_path):
    check_round_trip(Store(parse_url("storage", tmp_path / "runs"), None))


def test_a_missing_bucket_is_not_taken_for_a_missing_object(server):
    store = Store(parse_url("storage", f"{server.scheme}://gs-absent/runs"), server.conn_id)
    with pytest.raises(Refused, match="'gs-absent' does not exist"):
        store.read("result.json")


def test_a_wrong_key_is_refused(s3, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WRONG", json.dumps(s3.connection | {"password": "wrong-key"}))
    store = Store(parse_url("storage", s3.new_url()), "wrong")
    for call in (store.list, lambda: store.read("a"), lambda: store.write("a", b"")):
        with pytest.raises(Refused, match="access was refused"):
            call()


@pytest.mark.parametrize("is_up", [True, False])
def test_no_error_shows_a_signature(azurite, monkeypatch, is_up):
    host = azurite.endpoint if is_up else f"http://127.0.0.1:{free_port()}/account"
    secret = "c2VjcmV0"
    connection = {"conn_type": "wasb", "host": host, "extra": {"sas_token": f"sv=1&sig={secret}"}}
    monkeypatch.setenv("AIRFLOW_CONN_SIGNED", json.dumps(connection))
    store = Store(parse_url("storage", azurite.new_url()), "signed")
    with pytest.raises(Refused if is_up else Unavailable) as caught:
        store.read("a")
    assert secret not in "".join(traceback.format_exception(caught.value))
