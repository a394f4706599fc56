"""The launcher tells what each rank's hardware does, and never calls the unknown zero."""

import json
import signal

import pytest

from airflow_mltrain.launcher.nvidia import load
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import MOST_JOBS, Activity
from tests.launcher.test_ranks import env_node
from tests.support.network import free_port
from tests.support.nvidia import put_nvidia_smi
from tests.support.servers import eventually

MIB = 2**20


def activity(task):
    file = task.records / paths.ACTIVITY
    return json.loads(file.read_text()) if file.exists() else {}


def values(task, measure, rank):
    return [each[1] for each in activity(task).get("hardware", {}).get(measure, {}).get(rank, ())]


def test_each_rank_has_its_own_figures_and_an_unknown_one_is_absent(task, tmp_path):
    trainer = f"""
        ballast = b"x" * (200 * 2**20) if env["MLTRAIN_NODE_RANK"] == "1" else b""
        while ballast and not os.path.exists("{tmp_path}/go"): pass
        wait_for("{tmp_path}/go")
    """
    loads = [["80, 1000", "0, 24"], ["[N/A], [Insufficient Permissions]"] * 2]
    plan = {"nodes": 2, "nvidia_gpus": 2, "launcher_port": free_port(), "activity_interval": 0.2}
    runs = []
    for rank in range(2):
        put_nvidia_smi(folder := tmp_path / f"bin-{rank}", 2, loads[rank])
        node = {**env_node(rank), "PATH": f"{folder}:/usr/bin:/bin"}
        runs.append(task.start(trainer, node_env=node, **plan))

    eventually(lambda: len(values(task, "cpu", "1")) > 1)
    (tmp_path / "go").touch()

    report = runs[0].succeeds().report
    assert (values(task, "gpu", "0")[-1], values(task, "gpu_memory", "0")[-1]) == (40, 1024 * MIB)
    assert values(task, "gpu", "1") == values(task, "gpu_memory", "1") == []
    assert values(task, "memory", "0")[-1] < 50 * MIB < 200 * MIB < values(task, "memory", "1")[-1]
    assert values(task, "cpu", "0")[-1] < values(task, "cpu", "1")[-1] < 1.2
    assert report.gpu_idle_seconds == pytest.approx(report.gpu_measured_seconds / 2, abs=0.1)
    assert report.gpu_idle_seconds > 1


@pytest.mark.parametrize(
    ("visible", "busy"),
    [("all", [10, 20, 30]), ("2,0", [10, 30]), ("GPU-1f3c", [20]), ("MIG-77", []), ("", [])],
)
def test_only_the_jobs_own_gpus_count(tmp_path, visible, busy):
    put_nvidia_smi(tmp_path, 3, ["10, 1", "20, 1", "30, 1"])

    found = load.of_gpus({"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": visible})

    assert [gpu.busy for gpu in found] == busy


def test_a_broken_or_missing_driver_gives_no_figure(tmp_path):
    assert load.of_gpus({"PATH": str(tmp_path)}) == []
    put_nvidia_smi(tmp_path, 0)
    assert load.of_gpus({"PATH": str(tmp_path)}) == []


def test_an_nvidia_smi_that_hangs_does_not_keep_the_job_from_ending(task, tmp_path):
    put_nvidia_smi(tmp_path / "bin", 1, f"touch {tmp_path}/asked; exec sleep 600")
    node = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}

    run = task.run(f"wait_for('{tmp_path}/asked')", node_env=node, gpus=1).succeeds()

    assert run.report.gpu_measured_seconds == 0


def test_a_start_that_was_killed_is_closed_by_the_next(task):
    killed = task.start("hang()", activity_interval=0.1)
    eventually(lambda: "training" in str(activity(task)))
    killed.stop(signal.SIGKILL)
    last_seen = activity(task)["written"]

    task.run().succeeds()

    marks = activity(task)["phases"]["g1/job-1"]
    assert [phase for phase, _ in marks].count("training") == 2
    assert ["stopped", last_seen] in marks


def test_a_long_job_stays_small_and_keeps_its_mean_and_its_peak_of_memory():
    whole = Activity()

    for second in range(5000):
        gpu, memory = 100 * (second % 4 == 0), 9 if second == 777 else 1
        readings = {"gpu": gpu, "memory": memory}
        hardware = {name: {"0": [(second, value, 1)]} for name, value in readings.items()}
        whole.add(Activity(hardware=hardware, phases={f"job-{second}": [("training", second)]}))

    gpu, memory = whole.hardware["gpu"]["0"], whole.hardware["memory"]["0"]
    assert 60 <= len(gpu) <= 120
    assert {round(value, 2) for _, value, _ in gpu} == {25}
    assert (max(value for _, value, _ in memory), len(whole.phases)) == (9, MOST_JOBS)


def test_a_job_with_no_inputs_does_not_show_those_of_the_job_before(task):
    task.records.mkdir(exist_ok=True)
    earlier = Activity(inputs={"data": {"url": "s3://old/data", "fingerprint": None}})
    (task.records / paths.ACTIVITY).write_text(earlier.to_json())

    task.run().succeeds()

    assert "inputs" not in activity(task)
