"""The model is the output, wherever the script left it, and is never the price of a failure."""

import shutil
import signal
import subprocess

import pytest

from airflow_mltrain.launcher.scratch import clear_abandoned
from tests.launcher.conftest import at, script, tree

CHECKPOINTS = {
    f"checkpoint-{step}/{name}": str(step)
    for step in (9, 10)
    for name in ("pytorch_model.bin", "trainer_state.json")
}
NEWEST = {"pytorch_model.bin": "10", "trainer_state.json": "10"}
MODEL = {"pytorch_model.bin": "final", "config.json": "{}"}
EVENTS = {"runs/events.out.tfevents.1.host": "e"}
NO_WEIGHTS = {"training_args.bin": "a", "tokenizer.model": "t"}
TEMPLATE = {"chat_template.jinja": "c"}
SCORED = {"epoch=1-val_loss=0.7.ckpt": "1", "epoch=2-val_loss=0.6.ckpt": "2"}
ONE_FOLDER = {"output_dir": "out", "checkpoint_dir": "out"}


def writes(out=None, saved=None):
    return (
        f"for name, text in {saved or {}!r}.items(): put(saved / name, text)\n"
        f"for name, text in {out or {}!r}.items(): put(out / name, text)\n"
    )


@pytest.mark.parametrize(
    ("fields", "out", "saved", "output", "is_checkpoint", "warns"),
    [
        ({}, MODEL, CHECKPOINTS, MODEL, False, False),
        ({}, {"scores.csv": "1"}, CHECKPOINTS, {"scores.csv": "1"}, False, False),
        ({}, {}, {**CHECKPOINTS, **MODEL}, MODEL, False, True),
        ({}, EVENTS, CHECKPOINTS, {**EVENTS, **NEWEST}, True, True),
        ({}, {}, {"state.pkl": "1"}, {"state.pkl": "1"}, True, True),
        ({}, EVENTS, {}, EVENTS, False, True),
        (ONE_FOLDER, {**MODEL, **EVENTS}, CHECKPOINTS, {**MODEL, **EVENTS}, False, False),
        (ONE_FOLDER, NO_WEIGHTS, CHECKPOINTS, {**NO_WEIGHTS, **NEWEST}, True, True),
        (
            ONE_FOLDER,
            TEMPLATE,
            {**CHECKPOINTS, "checkpoint-10/chat_template.jinja": "c"},
            {**TEMPLATE, **NEWEST},
            True,
            True,
        ),
        (
            ONE_FOLDER,
            {"config.json": "its own"},
            {**CHECKPOINTS, "checkpoint-10/config.json": "{}"},
            {"config.json": "{}", **NEWEST},
            True,
            True,
        ),
        (ONE_FOLDER, SCORED, {}, SCORED, True, True),
        (ONE_FOLDER, {"fold-1/m.pt": "1", "fold-2/m.pt": "2"}, {}, None, False, False),
        (ONE_FOLDER, {"m.pt": "1", "epoch-1.png": "2"}, {}, None, False, False),
        ({"output_dir": "a", "checkpoint_dir": "a/b"}, MODEL, CHECKPOINTS, MODEL, False, False),
    ],
)
def test_which_files_are_the_output(task, fields, out, saved, output, is_checkpoint, warns):
    run = task.run(writes(out, saved), **fields).succeeds()
    assert tree(task.output) == (output or out)
    assert (run.report.output_is_checkpoint, "Warning" in run.log) == (is_checkpoint, warns)


@pytest.mark.parametrize(
    ("written", "left_out"),
    [
        ("checkpoint-10/model.rds model.rds", "checkpoint-10/model.rds"),
        ("epoch1.pt epoch2.pt model.pt", "epoch1.pt epoch2.pt"),
        ("scaler.pkl epoch1.pt epoch2.pt predictions.npz", "epoch1.pt"),
        (
            "model-step9.pt optim-step9.pt model-step10.pt optim-step10.pt",
            "model-step9.pt optim-step9.pt",
        ),
        (
            "ckpt-1.index ckpt-2.data-0-of-2 ckpt-2.data-1-of-2 ckpt-2.index checkpoint",
            "ckpt-1.index",
        ),
        ("best_acc_epoch_7.pth epoch_9.pth epoch_10.pth", "epoch_9.pth"),
        ("label_encoder.pkl model_epoch_10.pt", ""),
        ("epoch=3-val_loss=0.10.ckpt last.ckpt", ""),
        ("fold0.ckpt fold1.ckpt", ""),
        ("fold0/epoch=8.ckpt fold0/epoch=9.ckpt fold1/epoch=7.ckpt", "fold0/epoch=8.ckpt"),
        ("fold0_epoch9.pt fold1_epoch9.pt", ""),
        ("bs32_epochs3/model.pt", ""),
        ("model_log_price.txt", ""),
    ],
)
def test_only_a_checkpoint_that_something_newer_replaces_is_left_out(task, written, left_out):
    files = {name: name for name in written.split()}
    task.run(writes(files), **ONE_FOLDER).succeeds()
    assert tree(task.output) == {name: name for name in files.keys() - left_out.split()}


def test_checkpoints_that_the_output_leaves_out_are_named_and_stored(task):
    run = task.run(writes(MODEL, CHECKPOINTS), **ONE_FOLDER).succeeds()
    assert "leaves out checkpoint-10, checkpoint-9. Checkpoint 000001 is kept in" in run.log
    assert task.restored(generation="g2", resume_mode="always") == {**CHECKPOINTS, **MODEL}


@pytest.mark.parametrize("saved", [CHECKPOINTS, {}])
def test_a_named_output_folder_without_a_model_fails(task, saved):
    report = task.run(writes(EVENTS, saved), output_dir="out").fails("storage").report
    assert "no model in output_dir='out'" in report.message
    assert (str(task.snapshots) in report.kept, report.retryable) == (bool(saved), False)
    assert not task.output.exists()


@pytest.mark.parametrize("fields", [{"output_dir": "output"}, {}])
def test_a_model_that_lies_beside_the_code_is_named_and_kept(task, tmp_path, fields):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/pretrained.pt").touch()
    run = task.run("put('outputs/model.pt', 'm')", code=at(tmp_path / "code"), **fields)
    place = task.failed_output() / "working-directory"
    assert tree(place) == {"outputs/model.pt": "m"}
    assert f"outputs/model.pt in its working directory. That is kept in {place}." in run.log


def test_only_what_the_script_wrote_in_its_working_folder_is_output(task, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/helper.py").touch()
    trainer = "import helper; put('model.pt', 'm')"
    task.run(trainer, code=at(tmp_path / "code"), output_dir=".").succeeds()
    assert tree(task.output) == {"model.pt": "m"}


def test_a_model_that_was_written_before_an_abort_is_kept_apart(task):
    report = task.run(writes(MODEL) + "os.abort()").fails("exit_code").report
    assert tree(task.failed_output()) == MODEL
    assert f"kept in {task.failed_output()}." in report.kept
    assert not task.output.exists()


@pytest.mark.parametrize(("fields", "folder"), [(ONE_FOLDER, ""), ({}, "unsure-checkpoint")])
def test_what_may_be_a_torn_checkpoint_or_the_model_is_kept_apart(task, fields, folder):
    files = {"model_epoch10.pkl": "1", "encoder.pkl": "2"}
    task.run(writes(saved=files) + "os.abort()", **fields).fails("exit_code")
    assert tree(task.failed_output() / folder) == files
    assert task.restored(**fields) == {}


def test_a_first_save_that_only_looks_like_the_trainers_is_kept_apart(task):
    files = {"checkpoint-5/pytorch_model.bin": "1", "checkpoint-5/config.json": "{}"}
    task.run(writes(saved=files) + "typo", **ONE_FOLDER).fails("exit_code")
    assert tree(task.failed_output()) == files


def test_a_success_names_what_only_an_earlier_start_wrote(task):
    task.run(writes({"best.pt": "1"}) + "sys.exit(1)")
    run = task.run(writes({"last.pt": "2"}), job="job-2").succeeds()
    assert "did not write again: best.pt" in run.log
    assert tree(task.failed_output()) == {"best.pt": "1"}


@pytest.mark.parametrize("finder", ["the next start", "the backend"])
def test_the_output_of_a_launcher_that_was_killed_is_kept_by_whoever_finds_it(task, finder):
    work = task.folder / "work"
    task.start(writes(MODEL) + "hang()", work_dir=str(work)).until("waiting").stop(signal.SIGKILL)
    if finder == "the backend":
        clear_abandoned(str(work))
    else:
        task.run("assert not os.listdir(out)", work_dir=str(work)).succeeds()
    assert tree(task.failed_output()) == MODEL
    assert not any(work.iterdir())


def test_a_numbered_file_that_was_written_last_outlives_a_killed_launcher(task):
    trainer = "put(out / 'epoch1.pkl'); time.sleep(0.05); put(out / 'epoch2.pkl'); hang()"
    fields = {"work_dir": str(task.folder / "work"), "code": at(task.zipapp.parent), **ONE_FOLDER}
    task.start(trainer, **fields).until("waiting").stop(signal.SIGKILL)
    clear_abandoned(fields["work_dir"])
    assert set(tree(task.failed_output())) == {"epoch2.pkl"}


def test_the_folder_of_a_live_launcher_is_not_abandoned(task, tmp_path):
    trainer = writes(MODEL) + f"print('waiting'); wait_for({str(tmp_path / 'go')!r})"
    run = task.start(trainer, work_dir=str(tmp_path / "work")).until("waiting")
    clear_abandoned(str(tmp_path / "work"))
    (tmp_path / "go").touch()
    run.succeeds()
    assert tree(task.output) == MODEL


def in_the_background(child):
    return ["sh", "-c", '"$@" & sleep 0.5', "sh", *script(child)]


def test_a_child_that_still_writes_the_model_is_waited_for(task):
    child = """
        with (out / "model").open("w") as file:
            for _ in range(10): file.write("x"); file.flush(); time.sleep(0.15)
    """
    task.run(in_the_background(child)).succeeds()
    assert tree(task.output) == {"model": "x" * 10}


def test_a_child_that_never_closes_the_model_fails_the_job(task):
    run = task.run(in_the_background("file = (out / 'model').open('w'); hang()"), grace_period=1)
    assert "still had model open for writing" in run.fails("exit_code").report.message
    assert not task.output.exists()


@pytest.mark.parametrize("name", ["board.log", "tensorboard.out"])
def test_a_child_that_writes_only_logs_is_not_waited_for(task, name):
    child = f"put(out / 'model'); log = (out / {name!r}).open('w'); hang()"
    assert "still writes" not in task.run(in_the_background(child)).succeeds().log


def test_a_monitor_or_a_server_that_never_ends_costs_only_a_warning(task):
    child = """
        put(out / "model"); files = [(out / name).open("w") for name in ("gpu.txt", "runs.db")]
        while True: print("99%", file=files[0], flush=True); time.sleep(0.1)
    """
    run = task.run(in_the_background(child), grace_period=3600).succeeds()
    assert "Warning: Still open for writing, and perhaps cut short: gpu.txt, runs.db." in run.log


def test_each_link_that_leads_nowhere_is_named(task):
    trainer = writes(MODEL) + "for name in 'ab': (out / name).symlink_to(f'../blobs/{name}')"
    run = task.run(trainer).succeeds()
    assert "lead nowhere, and are left out: a -> ../blobs/a, b -> ../blobs/b." in run.log


def test_two_tasks_that_end_together_in_one_place_keep_all_files(task, tmp_path):
    trainer = f"""
        for number in range(1500): put(out / f"{{env['ID']}}-{{number}}")
        print("waiting"); wait_for({str(tmp_path / "go")!r})
    """
    place = tmp_path / "models"
    runs = [
        task.start(
            trainer,
            job=f"{name}-1",
            records=at(tmp_path / name),
            output=at(place),
            env={"ID": name},
        ).until("waiting")
        for name in "ab"
    ]
    (tmp_path / "go").touch()
    logs = "".join(run.succeeds().log for run in runs)
    assert set(tree(place)) == {f"{name}-{number}" for name in "ab" for number in range(1500)}
    assert "Warning" in logs


def test_the_upload_of_another_task_is_left_alone(task, tmp_path):
    place = tmp_path / "models"
    place.mkdir()
    (place / "blocked").touch()
    half = writes({"a": "1", "blocked/b": "1"})
    task.run(half, job="other-1", records=at(tmp_path / "other"), output=at(place)).fails("storage")
    run = task.run(writes({"model": "2"}), output=at(place)).succeeds()
    assert tree(place) == {"a": "1", "blocked": "", "model": "2"}
    assert "2 file(s) that this training did not write" in run.log
    assert "output: a, blocked." in run.log


@pytest.fixture
def small_disk(tmp_path):
    """How to start a launcher whose `work_dir` is a file system of 8 MiB, which only it sees."""
    (work := tmp_path / "disk").mkdir()
    mount = (
        f'mount -t tmpfs -o size=8m tmpfs {work} && "$@"; code=$?; ls -A {work} >left; exit $code'
    )
    under = [shutil.which("unshare") or "false", "-rm", "sh", "-c", mount, "sh"]
    if subprocess.run([*under, "true"], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("This user may not mount a file system of its own.")
    return {"under": under, "work_dir": str(work)}


def test_a_full_disk_is_named_and_costs_neither_checkpoint_nor_output(task, small_disk):
    trainer = "put(saved / 'checkpoint-11/pytorch_model.bin', 'x' * 2**24)"
    run = task.run(writes(MODEL, CHECKPOINTS) + trainer, **small_disk).fails("storage")
    assert run.report.message.startswith("Disk full")
    assert task.result().reason == "storage"
    assert tree(task.failed_output()) == MODEL
    assert (run.folder / "left").read_text() == ""
    assert task.restored() == CHECKPOINTS


@pytest.mark.parametrize("megabytes", [70, 7.3])
@pytest.mark.parametrize("had_one", [True, False])
def test_one_file_that_a_full_disk_cut_short_is_never_resumed(task, small_disk, megabytes, had_one):
    if had_one:
        task.run("put(saved / 'state.pkl', 'whole'); sys.exit(1)")
    trainer = f"put(saved / 'state.pkl', 'x' * int({megabytes} * 2**20))"
    task.run(trainer, **small_disk).fails("storage")
    assert not (task.records / "g1/failed").exists()
    assert task.restored() == ({"state.pkl": "whole"} if had_one else {})
