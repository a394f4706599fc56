"""Packs the launcher into one file that any Python from 3.8 on can run."""

import functools
import io
import zipfile
from pathlib import Path

_SOURCE = Path(__file__).parents[1] / "launcher"
# Not our own name: the image may hold another release of this package.
_PACKAGE = "mltrain_launcher"
_ENTRY_POINT = f"""\
import gc, signal, sys, zipimport
if sys.version_info < (3, 8):
    sys.exit("mltrain: The launcher needs Python 3.8+. Use a newer image, or launcher=False.")

# Until there is a handler. A container's first process would otherwise lose the signal.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

class Importer(zipimport.zipimporter):
    def get_filename(self, name):
        # Python's own compiles the module to learn this, and then again to run it.
        file = name.rpartition(".")[2] + ("/__init__.py" if self.is_package(name) else ".py")
        return self.archive + "/" + self.prefix + file

sys.path_hooks.insert(0, Importer)
gc.disable()
from {_PACKAGE}.main import main
gc.enable()
main()
"""


@functools.cache
def launcher_zipapp() -> bytes:
    """Run it as `python3 launcher.pyz PLAN_FILE`, or with the plan in `MLTRAIN_PLAN`."""
    files = {"__main__.py": _ENTRY_POINT.encode()}
    for path in sorted(_SOURCE.rglob("*.py")):
        files[f"{_PACKAGE}/{path.relative_to(_SOURCE).as_posix()}"] = path.read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            # A bare ZipInfo carries a fixed date, so the bytes depend on the source alone.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()
