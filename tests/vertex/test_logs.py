import json
from collections import Counter

import pytest

from airflow_mltrain.backends.vertex import stored_log
from airflow_mltrain.backends.vertex.backend import VertexBackend
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.model.errors import Unavailable
from tests.vertex.launches import submit


class Reader:
    def __init__(self, backend, job):
        self.backend, self.job, self.cursor, self.streams = backend, job, {}, {}

    def read(self, ended=False):
        chunk = self.backend.read_log(self.job, self.cursor, ended)
        self.cursor = json.loads(json.dumps(chunk.cursor))
        for source, text in chunk.streams.items():
            self.streams[source] = self.streams.get(source, "") + text.decode()
        return chunk.more

    def catch_up(self):
        while self.read():
            pass
        return self.streams.get("", "")


@pytest.fixture
def reader(backend):
    return Reader(backend, submit(backend))


@pytest.fixture
def job(cloud, reader):
    return cloud.jobs.all[0]


def test_each_line_is_read_once_and_in_order_across_pages(cloud, reader, job):
    cloud.logs.page_size = 3
    for batch in range(3):
        for line in range(5):
            job.log(f"{batch}.{line} é")
        cloud.logs.empty_pages = 1
        cloud.clock.advance(5)
        text = reader.catch_up()
    assert text == "".join(f"{batch}.{line} é\n" for batch in range(3) for line in range(5))


def test_a_line_that_arrives_after_newer_ones_is_not_lost(cloud, reader, job):
    cloud.logs.delay = 40
    job.log("slow")
    cloud.logs.delay = 0
    job.log("quick")
    cloud.clock.advance(5)
    assert reader.catch_up() == "quick\n"
    cloud.clock.advance(40)
    assert reader.catch_up() == "quick\nslow\n"


def test_each_replica_has_a_stream_of_its_own(cloud, reader, job):
    submit(reader.backend, "other")
    cloud.jobs.all[1].log("another job's")
    for task in ("workerpool0-0", "workerpool1-1", "workerpool2-0"):
        job.log(task, task)
    cloud.clock.advance(5)
    reader.catch_up()
    assert "Job is running." in reader.streams.pop("vertex")
    assert reader.streams == {
        "": "workerpool0-0\n",
        "rank 2": "workerpool1-1\n",
        "parameter server 0": "workerpool2-0\n",
    }


def test_a_line_of_json_is_shown(cloud, reader, job):
    job.log('{"loss": 0.5}')
    cloud.clock.advance(5)
    assert reader.catch_up() == '{"loss": 0.5}\n'


def test_the_last_lines_of_a_job_that_has_ended_are_waited_for(cloud, reader, job):
    cloud.logs.delay = 10
    job.log("last words")
    job.exit(1)
    assert reader.read(ended=True)
    cloud.clock.advance(10)
    assert not reader.read(ended=True)
    assert reader.streams[""] == "last words\n"


def test_lines_that_never_come_are_not_waited_for_for_ever(cloud, reader, job):
    cloud.logs.delay = 86400
    job.exit(0)
    assert reader.read(ended=True)
    cloud.clock.advance(60)
    assert not reader.read(ended=True)


def test_a_page_token_that_is_no_longer_taken_loses_no_line(cloud, reader, job):
    cloud.logs.page_size = 3
    for line in "abcd":
        job.log(line)
    cloud.clock.advance(5)
    assert reader.read()
    cloud.faults.fail("logs.list", 400)
    assert reader.catch_up().endswith("a\nb\nc\nd\n")


def test_a_refused_read_says_once_what_to_do_and_is_not_tried_again(cloud, reader):
    cloud.identity.denied.add("logging.logEntries.list")
    assert [reader.read(), reader.read(), reader.read(ended=True)] == [False] * 3
    [notice] = reader.streams["vertex"].splitlines()
    assert "roles/logging.viewer" in notice
    assert "stored in gs://example-bucket/runs/" in notice
    assert cloud.traffic.calls["logs.list"] == 1


def test_jobs_that_each_wait_in_a_process_of_their_own_stay_within_the_quota(cloud, backend):
    cloud.traffic.per_minute = {"logs.list": 60}
    jobs = [submit(backend, f"trial-{n}") for n in range(10)]
    readers = [Reader(VertexBackend("google_cloud_default"), job) for job in jobs]
    for reader, running in zip(readers, cloud.jobs.all, strict=True):
        running.log("hello")
        reader.backend.statuses(reader.job.scope)
    for _ in range(60):
        cloud.clock.advance(2)
        for reader in readers:
            reader.read()
    assert not cloud.traffic.throttled
    assert Counter(reader.streams[""] for reader in readers) == {"hello\n": 10}


def test_a_job_that_queued_for_its_turn_in_a_shared_process_does_not_wait_again(cloud, backend):
    first, *_, last = [Reader(backend, submit(backend, f"trial-{n}")) for n in range(10)]
    cloud.jobs.all[-1].log("hello")
    backend.statuses(first.job.scope)
    first.read()
    cloud.clock.advance(10 * 60 / backend.log_reads_per_minute)
    last.read()
    assert last.streams[""] == "hello\n"


def test_after_a_429_no_job_of_the_process_asks_again_for_a_while(cloud, reader):
    other = Reader(reader.backend, submit(reader.backend, "other"))
    cloud.faults.fail("logs.list", 429, retry_after=10)
    with pytest.raises(Unavailable):
        reader.read()
    other.read()
    assert cloud.traffic.calls["logs.list"] == 1
    cloud.clock.advance(10)
    other.read()
    assert "Job is running." in other.streams["vertex"]


def test_a_job_that_ends_while_reads_are_throttled_is_read_from_storage(
    cloud, reader, job, monkeypatch
):
    monkeypatch.setattr(stored_log, "_MOST_BYTES", 7)
    folder = cloud.storage.path(reader.job.notes["records"]) / paths.logs(reader.job.identity.name)
    folder.mkdir(parents=True)
    (folder / "7-0001-0000-00000000.log").write_text("a twin's\n")
    (folder / f"{job.id}-0001-0001-00000000.log").write_text("a worker's\n")
    for piece in range(20):
        (folder / f"{job.id}-0001-0000-{piece:08}.log").write_text(f"{piece}\n" * piece)
    job.exit(0)
    cloud.traffic.per_minute["logs.list"] = 0
    while reader.read(ended=True):
        pass
    assert reader.streams == {
        "": "".join(f"{piece}\n" * piece for piece in range(20)),
        "rank 1": "a worker's\n",
    }
