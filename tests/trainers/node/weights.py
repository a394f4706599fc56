"""Prints a digest of the weights in a model's file. Some formats also hold a date or an id."""

import hashlib
import io
import sys
import zipfile
from pathlib import Path


def weights(file):
    if file.suffix == ".pt":
        archive = zipfile.ZipFile(file)
        return [archive.read(name) for name in archive.namelist() if "/data/" in name]
    if file.suffix == ".keras":
        import h5py

        found = h5py.File(io.BytesIO(zipfile.ZipFile(file).read("model.weights.h5")))["layers"]
        names = []
        found.visit(names.append)
        return [found[at][()].tobytes() for at in names if isinstance(found[at], h5py.Dataset)]
    return [file.read_bytes()]


if __name__ == "__main__":
    content = b"".join(weights(Path(sys.argv[1])))
    print(hashlib.sha256(content).hexdigest() if content else sys.exit("It holds no weights."))
