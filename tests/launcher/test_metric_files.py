"""Which files count as metrics, and what is read from them, whole or not."""

import json
import os
import time
from pathlib import Path

import pytest

from airflow_mltrain.launcher.log.redaction import Redactor
from airflow_mltrain.launcher.metrics.board import Board
from airflow_mltrain.launcher.metrics.cleaning import Cleaner
from airflow_mltrain.launcher.metrics.events import EventFile
from airflow_mltrain.launcher.metrics.file import MetricsFile
from airflow_mltrain.launcher.metrics.found import FoundFiles
from airflow_mltrain.launcher.metrics.search import Search
from airflow_mltrain.launcher.metrics.tags import Tags
from tests.launcher.events import record, scalar, text

EVENTS = "events.out.tfevents.1.host"
HUGGING_FACE = text("args", '{"per_device_train_batch_size": 8}')


class Folder:
    """A working directory, from the start of a command."""

    def __init__(self, path):
        self.path, self.board = path, Board()

    def start(self):
        self.found = FoundFiles([str(self.path)], [], skipped=[str(self.path / "input")])
        return self

    def write(self, name, content, mode="wb"):
        (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with file.open(mode) as opened:
            opened.write(content if isinstance(content, bytes) else content.encode())
        return self

    def curves(self):
        self.found.search(even_if_early=True)
        for reader in self.found.readers():
            for source, rows in reader:
                for row in rows:
                    self.board.add(source, row)
        return self.board.summary()[1]["points"]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def state(*history):
    return json.dumps({"global_step": 0, "log_history": history, "max_steps": 9}, indent=2)


def losses(*steps):
    return [{"epoch": step / 10, "loss": step, "step": step} for step in steps]


def test_hugging_faces_events_and_state_are_one_curve_under_its_own_names(folder):
    events = HUGGING_FACE + scalar("train/loss", 1, 1) + scalar("eval/loss", 1, 0.5)
    history = [*losses(1), {"eval_loss": 0.5, "step": 1}, *losses(2)]
    folder.start().write(f"out/runs/a/{EVENTS}", events + scalar("train/epoch", 1, 0.1))
    folder.write("out/checkpoint-2/trainer_state.json", state(*history)).curves()

    folder.write(f"out/runs/a/{EVENTS}.2", scalar("eval/loss", 3, 0.25))

    assert folder.curves() == {"loss": [(1, 1), (2, 2)], "eval_loss": [(1, 0.5), (3, 0.25)]}


def test_a_restored_state_is_not_reported_again(folder):
    folder.write("checkpoint-2/trainer_state.json", state(*losses(1, 2))).start()
    assert folder.curves() == {}

    folder.write("checkpoint-3/trainer_state.json", state(*losses(1, 2, 3)))

    assert folder.curves() == {"loss": [(3, 3)]}


def test_a_long_state_is_read_in_pieces_and_again_once_it_is_whole(folder):
    whole = state(*losses(*range(1, 3001)))
    folder.start().write("trainer_state.json", whole[:100_000]).curves()

    folder.write("trainer_state.json", whole).curves()

    assert (folder.board.rows, folder.board.last["loss"]) == (3000, 3000)


def test_kerass_events_as_tensorflow_wrote_them_and_its_table_are_one_curve(folder):
    events = EventFile(str(Path(__file__).with_name("tensorflow.events")))
    scalars = [each for block in events.read() for each in block]
    events.path = f"logs/validation/{EVENTS}"
    for source, rows in Tags().batches(events, scalars):
        for row in rows:
            folder.board.add(source, row)

    folder.start().write("training.log", "epoch,loss,val_loss\r\n3,4.8,5.5\r\n4,4.7,5.4\r\n")

    assert folder.curves()["val_loss"] == [
        *enumerate([5.545058, 5.530758, 5.516523, 5.502334]),  # Keras's own `History`.
        (4, 5.4),
    ]


@pytest.mark.parametrize(
    ("writers", "names"),
    [
        ({"train": "epoch_loss", "validation": "epoch_loss"}, {"loss", "val_loss"}),
        ({"train": "loss", "val": "loss"}, {"loss", "val/loss"}),
        ({"run": "train/loss"}, {"train/loss"}),
        ({"a_b_train": "a/b", "a_b_test": "a/b"}, {"a/b/train", "a/b/test"}),
        ({"one": "loss", "two": "loss"}, {"loss", "two/loss"}),
    ],
)
def test_a_tag_that_several_writers_use_is_told_apart(folder, writers, names):
    folder.start().write(EVENTS, b"")
    for run, tag in writers.items():
        opening = scalar("hp_metric", 0, -1, at=time.time() - 1)
        folder.write(f"{run}/{EVENTS}", opening + scalar(tag, 1, 1)).curves()

    assert folder.curves() == {name: [(1, 1)] for name in names}


def test_events_may_arrive_cut_at_any_byte(folder):
    content = scalar("y", 1, 1) + record(b"\xff" * 9) + scalar("y", 300, 2)
    folder.start()

    for byte in content:
        curves = folder.write(EVENTS, bytes([byte]), "ab").curves()

    assert (curves, folder.found.problems()) == ({"y": [(1, 1), (300, 2)]}, [])


def test_large_and_damaged_events_give_no_false_value(folder):
    flipped = bytearray(scalar("y", 2, 2))
    flipped[-5] ^= 1
    content = scalar("y", 1, 1) + record(bytes(10**6)) + flipped + scalar("y", 3, 3)

    curves = folder.start().write(EVENTS, content + b"\xff" * 99 + scalar("y", 4, 4)).curves()

    assert curves == {"y": [(1, 1), (3, 3)]}
    assert "is damaged" in folder.found.problems()[0]


def test_lightnings_table_is_read_once_though_it_is_rewritten_for_a_new_column(folder):
    name = "lightning_logs/version_0/metrics.csv"
    folder.start().write(name, "epoch,loss,step\n0,3.0,0\n0,2.0,1\n").curves()

    folder.write(name, "epoch,loss,step,val\n0,3.0,0,\n").curves()
    folder.write(name, "0,2.0,1,\n0,,1,0.5\n1,1.0,2,\n1,0.", "ab")

    assert folder.curves() == {"loss": [(0, 3), (1, 2), (2, 1)], "val": [(1, 0.5)]}


@pytest.mark.parametrize(
    "content",
    [
        "epoch,loss,val_loss\r\n0,0.5,NA\r\n",
        "epoch;loss\n0;0.5\n",
        "\ufeffepoch\tloss\n0\t0.5\n",
        'epoch,f1,loss\n0,"""[1, 2]""",0.5\n',
    ],
)
def test_kerass_table_is_read_in_each_of_its_forms(folder, content):
    assert folder.start().write("history.csv", content).curves() == {"loss": [(0, 0.5)]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.csv", "step,loss\n1,2\n"),
        ("times.csv", "epoch,price\n1700000000,2\n"),
        ("predictions.csv", "epoch,id,loss\n0,1,2\n0,2,2\n0,3,2\n"),
        ("metrics.csv", "model,accuracy\na,1\n"),
        ("train.log", "epoch 1, loss 2\n"),
        ("wide.csv", "epoch," * 50_000),
        ("noise.csv", bytes(range(256)) * 99),
        ("trainer_state.json", '{"log_history": [' + "[" * 99_999),
        ("trainer_state.json", '{"log_history": [1, {"loss": 1}]}'),
        (EVENTS, "a text"),
        (EVENTS, scalar("copied", 1, 1, at=1e9)),
        ("input/history.csv", "epoch,loss\n0,1\n"),
        (".cache/trainer_state.json", state(*losses(1))),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_other_files_are_not_metrics(folder, name, content):
    assert folder.start().write(name, content).curves() == {}


def test_what_was_there_before_the_command_does_not_count(folder):
    for name in ("appended.csv", "rewritten.csv", "untouched.csv"):
        folder.write(name, f"epoch,loss_{name[0]}\n0,9\n")
    folder.write(EVENTS, scalar("old", 1, 1)).start()

    folder.write("appended.csv", "1,1\n", "ab").write("rewritten.csv", "epoch,loss_r\n0,2\n")

    assert folder.curves() == {"loss_a": [(1, 1)], "loss_r": [(0, 2)]}


def test_a_fifo_a_device_and_a_loop_are_passed_over(folder):
    folder.start()
    for name in (EVENTS, "metrics.csv", "trainer_state.json", "metrics.jsonl"):
        os.mkfifo(folder.path / name)
    (folder.path / "history.csv").symlink_to("/dev/zero")
    (folder.path / "loop").symlink_to(folder.path)

    assert folder.curves() == {}
    assert list(MetricsFile(str(folder.path / "metrics.jsonl")).read()) == []
    assert list(MetricsFile(str(folder.path / "history.csv")).read()) == []


def test_a_search_of_a_large_tree_is_bounded_and_finds_what_is_new(folder, monkeypatch):
    monkeypatch.setattr("airflow_mltrain.launcher.metrics.search._MOST_FOLDERS", 20)
    for number in range(100):
        folder.write(f"data/{number}/old.csv", "")
        os.utime(folder.path / f"data/{number}", (1, 1))
    folder.write("z/z/z/z/new.csv", "")

    found = Search([str(folder.path)], [], bool).files(since=2, seconds=60)

    assert str(folder.path / "z/z/z/z/new.csv") in found
    assert len(found) < 20


@pytest.mark.parametrize(
    ("writes", "values"),
    [
        ([b'{"y": 0.91}\n', b'{"y": 0.52}\n', b'{"y": 0.13}\n'], [0.91, 0.52, 0.13]),
        ([b'{"y": 0.91}', b"", b'{"y": 0.1}', b'{"y": 0.135}'], [0.91, 0.1, 0.135]),
        ([b'{"y": 1}\n{"y": 2}\n', b'{"y": 1}\n', b'{"y": 1}\n{"y": 2}\n{"y": 3}\n'], [1, 2, 3]),
        ([b'{"y": 1', b'{"y": 12}', b'{"y": 12}\n'], [12]),
        ([b'\xef\xbb\xbf{"y": 1}\r\n{"y": 2}\r\n'], [1, 2]),
        (
            [b'{"y": "0.52"}\n{"y": " 1e-4"}\n{"y": "007"}\n{"y": "7b"}\n{"y": "1234e56"}\n'],
            [0.52, 1e-4, "007", "7b", "1234e56"],
        ),
    ],
    ids=["rewritten", "no line end", "all rows again", "torn", "byte-order mark", "text"],
)
def test_the_metrics_file_gives_each_value_once(tmp_path, writes, values):
    reader, cleaner, read = MetricsFile(str(tmp_path / "file")), Cleaner(Redactor()), []

    for content in writes:
        (tmp_path / "file").write_bytes(content)
        read += [cleaner.clean(row)["y"] for rows in reader.read() for row in rows]

    assert (read, reader.problems()) == (values, [])


def test_a_secret_number_is_hidden_though_an_event_file_makes_it_a_float():
    redactor = Redactor()
    for secret in ("492817", "1"):
        redactor.add(secret)

    assert Cleaner(redactor).clean({"pin": 492817.0, "acc": 1.0}) == {"pin": "***", "acc": 1.0}


def test_a_whole_number_in_quotes_stays_text_where_it_may_be_an_id():
    cleaner = Cleaner(Redactor())
    cleaner.clean({"job": "1", "loss": "0.5"})

    row = cleaner.clean({"job": "1", "loss": "1", "step": "2"})

    assert row == {"job": "1", "loss": 1, "step": 2}
