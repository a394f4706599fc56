"""The one trigger. It takes the same steps as a blocking task, off the event loop."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_mltrain.config import connections
from airflow_mltrain.lifecycle.progress import Publisher, without_texts
from airflow_mltrain.lifecycle.tracking.tracker import Tracker
from airflow_mltrain.lifecycle.waiting import Poller
from airflow_mltrain.model.errors import Reason, Refused, TimedOut, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.waits import Done

log = logging.getLogger(__name__)
T = TypeVar("T")

_SURPRISES_SURVIVED = 3
_PAUSE_AFTER_A_SURPRISE = 10.0
# The scheduler can hear of a deferring worker's exit a heartbeat, 5 seconds, late. If the task has
# resumed by then, it takes that for the new worker's exit and fails it (apache/airflow#72716).
_EARLIEST_EVENT = 6.0
_GIVEN_UP = ("failed", "upstream_failed", "skipped", "removed")
# A job that is gone, or its result, may only be out of this machine's sight.
_OUT_OF_SIGHT = (Reason.LOST, Reason.STORAGE)

# Few threads, since each competes with the event loop for the interpreter. Cancels have their
# own, so that they do not queue behind polls that hang.
_THREADS = 8
_polls = ThreadPoolExecutor(_THREADS, "mltrain-poll")
_cancels = ThreadPoolExecutor(_THREADS, "mltrain-cancel")
# Polls queue on the loop. A thousand in the threads' own queue would keep it from running.
_free_threads: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class HandedBack(Exception):
    """The triggerer cannot do what the worker could, so the worker is to go on from `poller`."""

    def __init__(self, why: str, poller: Json) -> None:
        super().__init__(why)
        self.poller = poller


class WaitTrigger(BaseTrigger):
    """Its argument and its event are JSON text, which no version of Airflow re-encodes.

    It has no `cleanup`: that also runs when a triggerer restarts, which must stop nothing.
    """

    def __init__(self, poller: str, abandons_on_kill: bool = True) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.poller = poller
        self.abandons_on_kill = abandons_on_kill
        self.earliest_event = _EARLIEST_EVENT
        self._running: Poller | None = None
        self._surprises = 0

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"poller": self.poller, "abandons_on_kill": self.abandons_on_kill}
        return "airflow_mltrain.triggers.WaitTrigger", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        earliest = time.monotonic() + self.earliest_event
        while not isinstance(answer := await self._poll_in_turn(), dict):
            await asyncio.sleep(answer)
        await asyncio.sleep(earliest - time.monotonic())
        yield TriggerEvent(json.dumps(answer))

    async def on_kill(self) -> None:
        if self.abandons_on_kill:
            await _in_thread(_cancels, self._abandon_unless_wanted)

    async def _poll_in_turn(self) -> float | Json:
        loop = asyncio.get_running_loop()
        async with _free_threads.setdefault(loop, asyncio.Semaphore(_THREADS)):
            return await _in_thread(_polls, self._poll)

    def _abandon_unless_wanted(self) -> None:
        # Airflow also says `on_kill` to a slow triggerer whose triggers another has taken over.
        state = self._task_state()
        if state == "deferred" or (self._poller().wait.OUTLIVES_TRY and state not in _GIVEN_UP):
            log.info("The task goes on without this trigger, so nothing is stopped.")
        else:
            self._poller().abandon()
            self._publish()
            if self._tracker:
                self._tracker.end("KILLED", {"is_retried": True})

    def _task_state(self) -> str | None:
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        if not (task := self.task_instance):
            return "removed"
        index = -1 if task.map_index is None else task.map_index
        by_run = RuntimeTaskInstance.get_task_states(
            dag_id=task.dag_id, run_ids=[task.run_id], task_ids=[task.task_id], map_index=index
        )
        name = f"{task.task_id}_{index}" if index >= 0 else task.task_id
        state: str | None = by_run.get(task.run_id, {}).get(name, "removed")
        return state

    def _poller(self) -> Poller:
        self._running = self._running or Poller.from_json(json.loads(self.poller))
        # It may lack a connection that the workers have, and only they can tell.
        self._running.outage.believes_not_found = True
        vars(self._running.wait)["is_in_triggerer"] = True  # A backend's own wait may be frozen.
        return self._running

    def _poll(self) -> float | Json:
        try:
            answer = self._poller().look()
        except TrainingFailed as error:
            if isinstance(error.__cause__, Unavailable):
                return self._hand_back(error.message)
            return {"failed": error.args, "fix": error.fix}
        except (Refused, Unavailable) as error:
            return self._hand_back(str(error))
        except TimedOut as error:
            if self._poller().could_not_stop:
                return self._hand_back(f"{error} It could not stop the work.")
            return {"timed_out": str(error), **self._publish()}
        except Exception as error:
            # Other people's triggers share this process, and may be halfway through an import.
            self._surprises += 1
            if self._surprises <= _SURPRISES_SURVIVED:
                log.warning("This look failed, so we will take another.", exc_info=True)
                return _PAUSE_AFTER_A_SURPRISE
            if isinstance(error, OSError | ImportError):
                return self._hand_back(f"{type(error).__name__}: {error}")
            raise
        self._surprises = 0
        match answer:
            case Done({"failure": [reason, message, *_]}) if reason in _OUT_OF_SIGHT:
                return self._hand_back(message)
            case Done({"failure": _} as value) if progress := self._poller().wait.progress():
                # Only a worker renders the templates, and so knows every secret to star.
                self._publish(without_texts(progress))
                return {"done": value, "progress": progress}
        unsent = self._publish()
        if self._tracker and self._tracker.latest:  # The worker ends the run, with these curves.
            unsent = {"progress": self._tracker.latest}
        return {"done": answer.value, **unsent} if isinstance(answer, Done) else answer

    @cached_property
    def _tracker(self) -> Tracker | None:
        return Tracker(tracked) if (tracked := self._poller().tracked) else None

    @cached_property
    def _publisher(self) -> Publisher:
        return Publisher(self.task_instance)

    def _publish(self, progress: Json | None = None) -> Json:
        """Give what the API server did not take. An event carries that to the worker."""
        progress = progress or self._poller().wait.progress()
        if self._tracker:
            progress = self._tracker.see(progress)
        if not self.task_instance:
            return {}
        self._publisher.send(progress)
        return {"progress": self._publisher.unsent} if self._publisher.unsent else {}

    def _hand_back(self, why: str) -> Json:
        state = self._running.to_json() if self._running else json.loads(self.poller)
        return {"handed_back": connections.without_masked(why), "poller": state}


def outcome_of(event: str) -> Any:
    """Give the wait's value, or raise what it raised."""
    outcome = json.loads(event)
    if "failed" in outcome:
        reason, message, retryable = outcome["failed"]
        raise TrainingFailed(reason, message, retryable, outcome.get("fix"))
    if "handed_back" in outcome:
        raise HandedBack(outcome["handed_back"], outcome["poller"])
    if "refused" in outcome:  # From an earlier release's triggerer.
        raise Refused(outcome["refused"], outcome.get("fix"))
    if "timed_out" in outcome:
        raise TimedOut(outcome["timed_out"])
    return outcome["done"]


async def _in_thread(threads: ThreadPoolExecutor, call: Callable[[], T]) -> T:
    # Unlike `run_in_executor`, this lets Airflow 3.1 reach its loop to read a connection.
    in_thread = sync_to_async(call, thread_sensitive=False, executor=threads)
    # Cancelling that drops the cancel's message, and without it Airflow skips `on_kill`.
    return await asyncio.shield(in_thread())
