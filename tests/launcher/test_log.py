"""The log and the metrics: whole, harmless, and without secrets."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from airflow_mltrain.launcher.log.redaction import Redactor
from airflow_mltrain.launcher.protocol.report import ACTIVITY_PREFIX
from tests.launcher.conftest import at
from tests.launcher.curves import logged_curves
from tests.support.servers import eventually

KEY = "-----BEGIN KEY-----\ncanary-line-one\ncanary-line-two\n"


@given(
    secrets=st.lists(st.text("ab\n", min_size=1, max_size=4).filter(str.strip), max_size=3),
    chunks=st.lists(st.text("abc\n", max_size=5), max_size=8),
)
def test_no_secret_gets_through_however_the_stream_is_cut(secrets, chunks):
    redactor = Redactor()
    for secret in secrets:
        redactor.add(secret)
    shown = (
        b"".join(redactor.feed(chunk.encode()) for chunk in chunks) + redactor.flush()
    ).decode()
    assert not any(secret in shown for secret in secrets)
    assert re.fullmatch(shown.replace("***", "[ab\n]+"), "".join(chunks))


def test_only_a_possible_start_of_a_secret_is_held_back():
    redactor = Redactor()
    redactor.add("secret")
    assert [redactor.feed(data) for data in (b"a line\n", b"a sec", b"ond")] == [
        b"a line\n",
        b"a ",
        b"second",
    ]


def test_secrets_are_nowhere_in_what_the_launcher_writes(task):
    trainer = """
        print("inherited", "SAS" in env)
        sys.stdout.write(env["TOKEN"][:4]); time.sleep(0.1); print(env["TOKEN"][4:])
        print(env["KEY"], dict(env), "canary-signature", file=sys.stderr)
        for line in env["KEY"].splitlines(): print("INFO", line)
        point = {env["TOKEN"]: [env["KEY"]], "pin": int(env["PIN"])}
        print(json.dumps(point), file=open(env["MLTRAIN_METRICS_FILE"], "a"))
        sys.exit(1)
    """
    secrets = {"TOKEN": "canary-token", "KEY": KEY, "PIN": "73914682"}
    run = task.run(
        trainer,
        secrets=dict.fromkeys(secrets, "env"),
        private_env=["SAS"],
        node_env={**secrets, "SAS": "sv=1&sig=canary-signature"},
    ).fails("exit_code")
    assert "inherited False\n***\n" in run.log
    assert run.report.metrics == {"***": ["***"], "pin": "***"}
    for path in [*task.records.rglob("*.*"), run.folder / "stdout", run.folder / "report.json"]:
        assert "canary" not in path.read_text(), path


def test_the_fields_of_a_secret_are_hidden_once_it_is_parsed(task):
    secret = {"user": "me", "password": "hu'n\\ter2", "url": "postgres://me:s3cr@db/x"}
    trainer = """
        db = json.loads(env["DB"]); print(db["url"].split(":")[2]); raise ValueError(db)
    """
    run = task.run(trainer, secrets={"DB": "env"}, node_env={"DB": json.dumps(secret)})
    for text in (run.log, task.stored_log(), run.fails("exit_code").report.to_json()):
        assert "ValueError: {'user': 'me', 'password': " in text
        assert not re.search("ter2|s3cr", text)


def test_a_secret_that_is_a_common_word_renames_nothing(task):
    trainer = """
        Path(env["MLTRAIN_METRICS_FILE"]).write_text('{"train_loss": 1, "split": "train"}')
        (out / "model").touch()
    """
    place = task.folder / "trained"
    run = task.run(trainer, secrets={"S": "env"}, node_env={"S": "train"}, output=at(place))
    assert run.succeeds().report.metrics == {"train_loss": 1, "split": "***"}
    assert f"output in {place}." in run.log


def test_a_secret_that_did_not_arrive_stops_the_job(task):
    assert "'KEY'" in task.run(secrets={"KEY": "env"}).fails("setup_failed").report.message


def test_the_log_is_stored_while_the_command_runs(task):
    task.start("hang()")
    eventually(lambda: "waiting\n" in task.stored_log())


def test_any_bytes_are_passed_on_and_stored_whole(task):
    run = task.run(r"os.write(2, b'\xff\0\r'); sys.stdout.write('x' * 50_000_000)").succeeds()
    shown = (run.folder / "stdout").read_bytes()
    pieces = sorted((task.records / "job-1/logs").iterdir())
    printed = re.sub(f"{ACTIVITY_PREFIX}.*\n".encode(), b"", shown)
    assert printed.startswith(b"\xff\0\r" + b"x" * 50_000_000 + b"\nmltrain: ")
    assert len(pieces) > 1
    assert b"".join(piece.read_bytes() for piece in pieces) == shown


def test_a_log_that_cannot_be_stored_does_not_fail_the_training(task):
    task.records.mkdir()
    (task.records / "job-1").touch()
    assert "The log could not be stored" in task.run("print('hello')").succeeds().log


def test_metrics_show_on_a_line_of_their_own_while_the_command_runs(task):
    trainer = """
        sys.stdout.write("50%|###")
        with open(env["MLTRAIN_METRICS_FILE"], "a") as file:
            for step in range(5000): print(json.dumps({"step": step, "y": 1}), file=file)
        time.sleep(600)
    """
    run = task.start(trainer).until("[4999,1.0]]]]\n").stop()
    assert run.report.metrics == {"step": 4999, "y": 1}
    assert logged_curves(run.log).points["y"][-1] == (4999, 1)
    assert logged_curves(run.log).rows < 50
    assert len((task.records / "g1/metrics.jsonl").read_text().splitlines()) == 5000


def test_a_quick_training_shows_each_row_of_its_metrics(task):
    trainer = """
        with open(env["MLTRAIN_METRICS_FILE"], "a") as file:
            for step in range(20): print(json.dumps({"step": step, "y": 1}), file=file)
    """
    curves = logged_curves(task.run(trainer).succeeds().log)
    assert (curves.axis, curves.points) == ("step", {"y": [(step, 1) for step in range(20)]})


def test_bad_lines_of_metrics_never_fail_a_training(task):
    trainer = r"""
        lines = [b'{"a": 1, "loss": NaN}', b'{"torn', b"[1]", b"\xff", b"[" * 9000, b"x" * 3**14]
        lines += [rb'{"b": [1e999], "c": "\u0000\ud800"}', b'{"big": "%s"}' % (b"x" * 5000)]
        lines += [b'{"a": 2}']
        Path(env["MLTRAIN_METRICS_FILE"]).write_bytes(b"\n".join(lines))
    """
    run = task.run(trainer).succeeds()
    assert task.result().metrics == {"a": 2, "loss": None, "b": [None], "c": "?"}
    assert "Skipped 5 line" in run.log


def test_the_series_and_the_last_values_span_all_starts(task):
    write = "Path(env['MLTRAIN_METRICS_FILE']).write_text(json.dumps({})); sys.exit({})"
    task.run(write.format({"loss": 2, "rate": 1}, 1))
    assert task.run(write.format({"loss": 1}, 0), job="job-2").report.metrics == {
        "loss": 1,
        "rate": 1,
    }
    series = (task.records / "g1/metrics.jsonl").read_text()
    assert series == '{"loss": 2, "rate": 1}\n{"loss": 1}\n'
