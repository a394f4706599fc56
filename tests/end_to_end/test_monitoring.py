"""The real OpenLineage provider, Airflow's StatsD client and a callback, under a real scheduler."""

import functools
import json
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

SECRET, SIGNATURE = "open-sesame-4711", "c2lnbmF0dXJlLW9mLXRoZS1kYXRh"


@pytest.fixture
def web(tmp_path):
    (tmp_path / "rows.csv").write_text("1,2\n")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def datasets(events, task_id, kind):
    (event,) = (
        each
        for each in events
        if (each["job"]["name"], each["eventType"]) == (f"watched.{task_id}", kind)
    )
    return [[(it["namespace"], it["name"]) for it in event[end]] for end in ("inputs", "outputs")]


@pytest.mark.slow
def test_lineage_metrics_and_a_callback_tell_what_was_trained_and_what_failed(
    airflow, listener, lineage_events, web, tmp_path
):
    airflow.call("POST", "variables", json={"key": "watched_key", "value": SECRET})
    signed = {"key": "watched_source", "value": f"{web}/rows.csv?sig={SIGNATURE}"}
    airflow.call("POST", "variables", json=signed)
    listener.take()

    run = airflow.trigger("watched", folder=str(tmp_path))
    assert run.wait() == "failed"

    text = lineage_events.read_text()
    events = [json.loads(line) for line in text.splitlines()]
    data, model = (("file", f"{tmp_path}/{name}") for name in ("data", "model/0"))
    assert datasets(events, "stage", "COMPLETE") == [[(web, "rows.csv")], [data]]
    assert datasets(events, "submit", "COMPLETE") == [[data], []]
    assert datasets(events, "wait", "COMPLETE") == [[data], [model, ("file", "/served/model")]]
    assert datasets(events, "diverge", "FAIL") == [[data], []]
    assert (tmp_path / "model/0/rows.csv").exists()
    assert SECRET not in text
    # `include_full_task_info` is on, and there the provider copies any operator's fields.
    for event in events:
        event["run"]["facets"].get("airflow", {}).get("task", {}).pop("source", None)
    assert SIGNATURE not in json.dumps(events)

    alert, heard = json.loads((tmp_path / "alert.json").read_text()), listener.take()
    assert (alert["reason"], alert["labels"]) == ("exit_code", {"team": "vision"})
    assert "loss is nan with ***" in alert["log_tail"]
    assert heard["cost.local.exit_code"] == [alert["cost"]]
    assert alert["cost"] >= 1
    assert (heard["failed.local.exit_code"], heard["succeeded.local"]) == ([1], [1])
    assert (heard["submitted.local"], len(heard["queue_time"])) == ([1, 1], 2)

    run.clear("wait")
    assert run.wait() == "failed"
    assert [run.task("wait", 0)[name] for name in ("state", "try_number")] == ["success", 2]
    assert listener.take() == {}
