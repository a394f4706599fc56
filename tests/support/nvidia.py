"""Stand-ins for the two parts of NVIDIA's driver that the launcher asks."""

import shlex
import shutil
import subprocess

import pytest

NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
_LOAD_QUERY = "--query-gpu=index,uuid,utilization.gpu,memory.used --format=csv,noheader,nounits"
_CUDA = """
int cuInit(unsigned flags) { return ERROR; }
int cuDeviceGetCount(int *count) { if (ERROR) return 3; *count = GPUS; return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuGetErrorString(int error, const char **text) {
    *text = error == 802 ? "system not yet initialized" : 0;
    return !*text;
}
"""


def put_nvidia_smi(folder, gpus, loads=None, names=None):
    """With no GPU it fails as the real one does, on its standard output.

    `loads` has each GPU's use and memory, as the real one prints them, or a command that does.
    """
    answer = f"seq 0 {gpus - 1}" if gpus else f'echo "{NO_DRIVER}"; exit 9'
    if not isinstance(loads, str):
        rows = (f"{n}, GPU-{n}f3c-uuid, {load}" for n, load in enumerate(loads or ["0, 0"] * gpus))
        loads = f"printf '%s\\n' {shlex.join(rows)}" if gpus else answer
    rows = (f"{n}, GPU-{n}f3c-uuid, {it}" for n, it in enumerate(names or ["Tesla T4"] * gpus))
    named = f"printf '%s\\n' {shlex.join(rows)}" if gpus else answer
    folder.mkdir(parents=True, exist_ok=True)
    (program := folder / "nvidia-smi").write_text(
        '#!/bin/sh\ncase "$*" in\n'
        f'"--query-gpu=index --format=csv,noheader") {answer};;\n'
        f'"--query-gpu=index,uuid,name --format=csv,noheader") {named};;\n'
        f'"{_LOAD_QUERY}") {loads};;\n'
        "*) exit 2;;\nesac\n"
    )
    program.chmod(0o755)


def put_cuda(folder, gpus, error=0, version=13000):
    if not shutil.which("cc"):
        pytest.skip("There is no C compiler.")
    folder.mkdir(parents=True, exist_ok=True)
    values = [f"-DGPUS={gpus}", f"-DERROR={error}", f"-DVERSION={version}"]
    build = ["cc", "-shared", "-fPIC", *values, "-o", folder / "libcuda.so.1", "-x", "c", "-"]
    subprocess.run(build, input=_CUDA, text=True, check=True)
