"""Files to copy, no two of whose mebibytes are alike."""

import random
import subprocess

MIB = 2**20


def make_files(folder, count, size):
    folder.mkdir(parents=True)
    block = random.Random(0).randbytes(min(size, MIB))
    for number in range(count):
        with open(folder / f"{number:06}.bin", "wb") as file:
            for start in range(0, size, MIB):
                file.write((f"{number}:{start}".encode() + block)[: len(block)])
    return folder


def check_same(source, copy):
    subprocess.run(["diff", "--recursive", "--brief", source, copy], check=True)
