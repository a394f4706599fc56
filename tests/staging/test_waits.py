"""A stage never waits in silence, without bound, or for itself."""

import itertools
import threading
from datetime import timedelta

import pytest

from airflow_mltrain.model.errors import Unavailable
from tests.staging.test_web import serve
from tests.staging.trees import Prefix, stage
from tests.support import gateway as gateways


@pytest.fixture
def gateway(new_place, monkeypatch):
    place = new_place("s3") / "out"
    with gateways.before(place.server, monkeypatch) as gateway:
        gateway.place = Prefix(gateway.server, place.bucket, place.path)
        yield gateway


def test_an_upload_that_hangs_is_logged_and_given_up(gateway, disk, task_log, monkeypatch):
    monkeypatch.setattr("airflow_mltrain.storage.clients.LONGEST_SILENCE", timedelta(seconds=2))
    for name, value in (("bucket._RETRIES", 0), ("patience.REPORT_SECONDS", 0.05)):
        monkeypatch.setattr(f"airflow_mltrain.storage.staging.{name}", value)
    monkeypatch.setattr("airflow_mltrain.storage.staging.progress._STALL_SECONDS", 0.5)
    over = threading.Event()
    gateway.rule = lambda request: request.path.endswith("/hangs") and over.wait() and None

    with pytest.raises(Unavailable, match=r"Cannot write .*hangs"):
        stage(disk.write({"hangs": b"1"}), gateway.place)

    over.set()
    assert any("Storage has not answered for" in line for line in task_log)


def test_a_lost_reply_to_our_own_lock_costs_no_wait(gateway, disk, task_log):
    puts = itertools.count()

    def lose_the_first(request):
        if request.method == "PUT" and ".mltrain-lock" in request.path and not next(puts):
            request.forward()
            return gateways.error(503, "SlowDown")
        return None

    gateway.rule = lose_the_first
    stage(disk.write({"a": b"1"}), gateway.place)

    assert next(puts) > 1
    assert not any("Waiting" in line for line in task_log)


def test_an_hour_that_a_server_asks_for_is_left_to_airflows_retry(out):
    with serve() as site:
        site.status, site.headers = 429, {"Retry-After": "3600"}
        with pytest.raises(Unavailable, match="asks for a wait of 3600 s"):
            stage(site, out)
