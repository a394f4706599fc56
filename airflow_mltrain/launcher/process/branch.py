"""Work that goes on beside the main thread's, so that the failure of either stops both."""

from __future__ import annotations

import threading
from typing import Callable

from ..failure import as_failure
from ..threads import in_background
from .halt import Halt


class Branch:
    """Does its steps in order. They must block only through `halt`, and so end when it says."""

    def __init__(self, halt: Halt, *steps: Callable[[], object]) -> None:
        self._halt = halt
        self._done = {step: threading.Event() for step in steps}
        self._thread = in_background(self._run, self._stop_for)

    def wait_for(self, step: Callable[[], object]) -> None:
        """Raises the job's first failure, if there is one."""
        self._halt.wait_until(self._done[step].is_set)

    def __enter__(self) -> Branch:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, Exception):
            self._stop_for(error)
        self._thread.join()
        self._halt.check()

    def _run(self) -> None:
        for step, done in self._done.items():
            step()
            done.set()

    def _stop_for(self, error: Exception) -> None:
        self._halt.request(as_failure(error))
