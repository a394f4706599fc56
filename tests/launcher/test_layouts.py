"""How the files that real scripts leave are read: what is whole, and where to resume from."""

import io
import os
import shutil
import zipfile

import pytest

from airflow_mltrain.launcher.checkpoints import formats
from tests.launcher.conftest import tree
from tests.launcher.shapes import content

WEIGHTS = content("model.pt", 0)


def torch_file(step):
    return content("model.pt", step)


def trainers(step, weights="pytorch_model.bin"):
    files = {
        weights: torch_file(step),
        "optimizer.pt": torch_file(step),
        "trainer_state.json": "{}",
    }
    return {f"checkpoint-{step}/{name}": data for name, data in files.items()}


def distributed(folder, step):
    return {f"{folder}/__0_0.distcp": str(step), f"{folder}/.metadata": str(step)}


def names(start):
    return {str(at.relative_to(start.folder)) for at in start.folder.rglob("*") if at.is_file()}


def resume_from(start):
    return start.resume_from[0] and os.path.relpath(start.resume_from[0], start.folder)


def archive_that_holds(inner):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inner.zip", inner)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["a.pt", "a.keras", "a.safetensors", "a.json"])
def test_a_format_that_can_tell_is_cut_at_every_length(tmp_path, name):
    whole, conditions = content(name, 1), []
    for length in range(10, len(whole) + 1):
        (tmp_path / name).write_bytes(whole[:length])
        conditions.append(formats.condition(str(tmp_path / name)))
    assert (set(conditions[:-1]), conditions[-1]) == ({formats.CUT}, formats.WHOLE)


@pytest.mark.parametrize(
    ("name", "data", "condition"),
    [
        ("__0_0.distcp", WEIGHTS * 3, formats.UNTOLD),
        ("a.keras", archive_that_holds(WEIGHTS), formats.WHOLE),
        ("a.keras", archive_that_holds(WEIGHTS)[:-30], formats.CUT),
        ("a.json", b'{"a": 1}\n{"a": 2}\n', formats.UNTOLD),
        ("a.pt", b"\x80\x02 a pickle", formats.UNTOLD),
        ("a.pt", b"", formats.CUT),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_odd_files_are_not_misjudged(tmp_path, name, data, condition):
    (tmp_path / name).write_bytes(data)
    assert formats.condition(str(tmp_path / name)) == condition


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ("model_0.pth checkpoint.pth", "checkpoint.pth"),
        ("checkpoint.pth model.pth", "checkpoint.pth"),
        ("checkpoint.pth.tar model_best.pth.tar", "checkpoint.pth.tar"),
        ("class_to_idx.json last.pt", "last.pt"),
        ("split.npy last.pt", "last.pt"),
        ("last.pt val_predictions.npz", "last.pt"),
        ("last.pt ema.pt", "last.pt"),
        ("model_0004999.pth last_checkpoint", "model_0004999.pth"),
        ("reranker.pt", "reranker.pt"),
        ("best.pt", "best.pt"),
        ("model.pt optimizer.pt", "."),
        ("checkpoint-1/model.pt checkpoint-1/optimizer.pt", "."),
        ("model.pt state.json", "."),
        ("checkpoint-1/model.safetensors checkpoint-1/random_states_0.pkl", "."),
        (
            "lr0.1_epochs3/9/_CHECKPOINT_METADATA lr0.1_epochs3/10/_CHECKPOINT_METADATA",
            "lr0.1_epochs3/10",
        ),
        ("vocab.json", None),
        ("tokenizer.json tokenizer_config.json merges.txt", None),
    ],
)
def test_where_a_script_is_told_to_resume_from(world, files, path):
    saved = {name: content(name.removesuffix(".tar"), 1) for name in files.split()}
    world.start().save(**saved).end(-9, "preempted")
    resumed = world.start()
    assert (resume_from(resumed), names(resumed)) == (path, saved.keys())


def test_plain_files_are_resumed_from_their_highest_step(world):
    for name, data in {**trainers(1000), **trainers(500)}.items():
        (world.place / name).parent.mkdir(parents=True, exist_ok=True)
        (world.place / name).write_bytes(b"{}" if name.endswith(".json") else data)
    assert resume_from(world.start(checkpoints_are_users=True)) == "checkpoint-1000"


def test_restored_folders_are_as_old_as_their_files(world):
    world.start().save(**trainers(9)).save(**trainers(10))
    older, newer = ((world.start().folder / f"checkpoint-{at}").stat().st_mtime for at in (9, 10))
    assert newer - older == pytest.approx(6, abs=0.1)


def test_the_last_file_is_not_dropped_while_it_is_written_again_after_a_clear(world):
    world.start().save(**{"best.pt": torch_file(1), "last.pt": torch_file(50)}).end(1)
    second = world.start(generation="g2")
    second.write(**{"best.pt": torch_file(51), "last.pt": WEIGHTS[:30]}).wait(9).end(-9)
    assert (world.start(generation="g2").folder / "last.pt").read_bytes() == torch_file(50)


@pytest.mark.parametrize("saves", [60, 61])
def test_the_last_file_is_not_dropped_by_a_script_that_saves_often(world, saves):
    start = world.start()
    for step in range(saves):
        start.write(**{"best.pt": torch_file(step), "last.pt": torch_file(step)}).wait(1)
    start.write(**{"best.pt": torch_file(98), "last.pt": torch_file(98)}).wait(0.5)
    start.write(**{"last.pt": WEIGHTS[:30]}).end(-9)
    assert resume_from(world.start()) == "last.pt"


@pytest.mark.parametrize(
    ("other", "is_stored"), [("config.json", True), ("training_args.bin", False)]
)
def test_a_folder_that_only_looks_like_the_trainers_is_stored_in_the_end(world, other, is_stored):
    files = {"checkpoint-1/pytorch_model.bin": WEIGHTS, f"checkpoint-1/{other}": "{}"}
    start = world.start().write(**files).wait(50)
    assert "Stored" not in start.log
    assert ("Stored" in start.wait(20).log) == is_stored


def test_a_last_save_that_only_looks_like_the_trainers_is_stored(world):
    files = {"checkpoint-7/config.json": "{}", "checkpoint-7/pytorch_model.bin": WEIGHTS}
    world.start().tell_to_stop().write(**files).end(0, "preempted")
    assert names(world.start()) == files.keys()


def test_a_callback_may_write_in_a_checkpoint_after_the_trainer(world):
    start = world.start()
    for step in (1, 2, 3):
        start.write(**trainers(step, "adapter_model.bin"))
        shutil.rmtree(start.folder / f"checkpoint-{step - 1}", ignore_errors=True)
        start.save(**{f"checkpoint-{step}/adapter_model.bin": WEIGHTS})
    assert resume_from(world.start()) == "checkpoint-3"


def test_a_restored_checkpoint_that_is_half_written_again_stays_as_it_was(world):
    world.start().save(**trainers(1))
    world.start().save(**{"checkpoint-1/pytorch_model.bin": WEIGHTS}).end(-9)
    assert (world.start().folder / "checkpoint-1/pytorch_model.bin").read_bytes() == torch_file(1)


def test_a_file_that_has_the_name_of_a_marker_vouches_for_nothing_alone(world):
    start = world.start().write(**{"training_metadata.json": "{}"}).save(**trainers(1))
    start.save(**{"checkpoint-2/pytorch_model.bin": WEIGHTS}).end(-9)
    resumed = world.start()
    assert resume_from(resumed) == "checkpoint-1"
    assert names(resumed) == {"training_metadata.json", *trainers(1)}


def test_a_file_that_earlier_saves_wrote_after_the_marker_is_waited_for(world):
    start = world.start().save(**distributed("step-1", 1), **{"step-1/loader.pt": WEIGHTS})
    start.save(**distributed("step-2", 2)).end(-9)
    assert resume_from(world.start()) == "step-1"


@pytest.mark.parametrize(("occasional", "seconds"), [("eval-1.json", 1), ("export.onnx", 61)])
def test_a_file_that_only_some_saves_have_is_not_waited_for_for_ever(world, occasional, seconds):
    start = world.start().save(**distributed("step-1", 1), **{f"step-1/{occasional}": "{}"})
    start.write(**distributed("step-2", 2)).wait(seconds)
    assert resume_from(world.start()) == "step-2"


def test_parts_that_are_written_again_one_by_one_are_one_save(world):
    start = world.start().save(**distributed("model", 1), **distributed("optim", 1))
    start.save(**distributed("model", 2)).end(-9)
    assert set(tree(world.start().folder).values()) == {"1"}


@pytest.mark.parametrize("chatter", ["metrics.json", "status.json"])
def test_a_file_that_changes_every_second_does_not_shorten_the_quiet_time(world, chatter):
    start = world.start().save(**{"model.pkl": "0", "optimizer.pkl": "0"})
    for step in range(1, 6):
        for name, seconds in (("model.pkl", 3), ("optimizer.pkl", 20 + step)):
            start.write(**{name: str(step)})
            for _ in range(seconds):
                start.write(**{chatter: "{}"}).wait(1)
            stored = tree(world.start().folder)
            assert stored["model.pkl"] == stored["optimizer.pkl"]
        assert stored["model.pkl"] == str(step)


def test_a_first_file_is_not_taken_for_all_of_a_save(world):
    world.start().write(**{"model.pt": WEIGHTS}).wait(4).end(-9)
    assert not names(world.start())


def test_a_text_that_stays_open_does_not_hold_up_a_save(world):
    start = world.start()
    start.disks[0].open.add("progress.txt")
    start.write(**{"last.pt": WEIGHTS, "progress.txt": "1"}).wait(1)
    assert resume_from(world.start()) == "last.pt"


def test_a_table_beside_settings_may_be_all_of_the_progress(world):
    start = world.start().save(**{"config.json": "{}", "trials.csv": "1"})
    start.save(**{"trials.csv": "12"})
    assert tree(world.start().folder)["trials.csv"] == "12"
    start.tell_to_stop().write(**{"trials.csv": "123"}).end(0, "preempted")
    assert tree(world.start().folder)["trials.csv"] == "123"


@pytest.mark.parametrize("name", ["history.json", "config.json"])
def test_a_summary_after_sigterm_does_not_make_half_a_save_a_last_one(world, name):
    start = world.start().save(**{"model.pkl": "1", "optimizer.pkl": "1"})
    start.write(**{"model.pkl": "2"}).tell_to_stop().write(**{name: "[]"}).end(143, "preempted")
    assert tree(world.start().folder)["model.pkl"] == "1"


def test_a_marker_may_have_the_name_of_a_log(world):
    marker = {"checkpoint_marker": "step-*/metrics.csv"}
    world.start(**marker).write(**{"step-1/model.pkl": "1", "step-1/metrics.csv": "1"}).wait(1)
    assert resume_from(world.start(**marker)) == "step-1"


def test_a_restored_folder_that_is_never_whole_again_holds_up_no_other(world):
    marker = {"checkpoint_marker": "*/done"}
    world.start(**marker).save(**{"best/w": "1", "best/done": ""}).end(1)
    start = world.start(generation="g2", **marker).save(**{"best/eval.txt": "1"})
    start.save(**{"step-2/w": "2", "step-2/done": ""})
    assert resume_from(world.start(generation="g2", **marker)) == "step-2"


def test_a_finish_stores_what_came_after_the_marker(world):
    marker = {"checkpoint_marker": "done"}
    world.start(**marker).save(state="1", done="").write(final="model").end(0)
    assert names(world.start(**marker)) == {"state", "done", "final"}


def test_a_marker_does_not_vouch_for_what_a_full_disk_may_have_cut(world):
    marker = {"checkpoint_marker": "step-*/done"}
    start = world.start(**marker).save(**{"step-1/w": "whole", "step-1/done": ""})
    start.disks[0].room = 2
    start.save(**{"step-2/w": "wh", "step-2/done": ""}).end(1)
    assert resume_from(world.start(**marker)) == "step-1"
