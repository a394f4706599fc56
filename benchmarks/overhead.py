"""The launcher's rows, and what a huge log does to the task that waits for it."""

import resource
import sys

from benchmarks import launcher, metrics
from benchmarks.table import Row

SIZE = 10**9
MOST_MIB = 100
_BUFFERING = {
    "buffered": "Python's buffering on for both",
    "unbuffered": "buffering off for both",
    "defaults": "each side's default",
}


def rows():
    start, printing = launcher.overhead(), launcher.heavy_log(SIZE, repeats=1)
    if not all(each["is_stored_whole"] for each in printing.values()):
        raise RuntimeError(f"The launcher did not store the whole log: {printing}")
    peak = max(each["launcher_peak_mib"] for each in printing.values())
    bounded = {"target": f"under {MOST_MIB} MiB", "limit": MOST_MIB}
    added = start["overhead_seconds"]
    watching = 100 * launcher.still_folder()["share_of_a_core"]
    following, memory = 100 * metrics.share_of_a_core(), metrics.memory()
    few = memory["few_mib"]
    flat = few, "10,000 points", "at most 1.2 times", 1.2 * few
    return [
        Row("Launcher: added to a command that does nothing", "s", added, None, "", "0.3 s", 0.3),
        Row("Launcher: watching 50,000 still files", "% of a core", watching, None, "", "5%", 5),
        Row("Launcher: following 100 points a second", "% of a core", following, None, "", "5%", 5),
        Row("A million points, 200 MB: the launcher's memory", "MiB", memory["million_mib"], *flat),
        *(_printing(name, printing[name]) for name in _BUFFERING),
        Row("1 GB printed: the launcher's memory", "MiB", peak, **bounded),
        Row("1 GB printed: memory added to the waiting task", "MiB", _waiters_memory(), **bounded),
    ]


def _printing(name, figures):
    ours, bare = figures["launcher_seconds"], figures["bare_seconds"]
    measure = f"1 GB printed and stored, {_BUFFERING[name]}"
    return Row(measure, "s", ours, bare, "bare", "at most 1.5 times", 1.5 * bare)


def _waiters_memory():
    from airflow_mltrain import K8sTrainingJob
    from airflow_mltrain.testing import run

    def peak_after(size):
        command = ["python", "-c", launcher.PRINTS.format(size // launcher.LINE)]
        run(
            K8sTrainingJob(task_id="train", conn_id="local", command=command, env=launcher.BUFFERED)
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak / (2**20 if sys.platform == "darwin" else 2**10)

    quiet = peak_after(0)
    return peak_after(SIZE) - quiet
