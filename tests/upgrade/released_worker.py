"""Answers the calls of `release.py`, a line of JSON each. All that it imports is the release's."""

import asyncio
import json
import os
import sys
import tempfile
import traceback
from datetime import datetime
from unittest import mock

# Airflow logs to the standard output, so the answers take it first.
ANSWERS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

from airflow_mltrain.errors import BadArgument, Refused  # noqa: E402

import airflow_mltrain  # noqa: E402
from airflow_mltrain import backends, cli, triggers  # noqa: E402
from airflow_mltrain.operators.failing import exceptions  # noqa: E402
from tests.support import tasks  # noqa: E402


class Killed(BaseException):
    pass


def run(instance, task):
    return _instance(**instance).run(_operator(**task))


def defer(instance, task):
    context = _instance(**instance).context(_operator(**task, deferrable=True))
    try:
        context["task"].execute(context)
    except exceptions.TaskDeferred as deferral:
        classpath, kwargs = deferral.trigger.serialize()
        return {"classpath": classpath, "kwargs": kwargs, "method": deferral.method_name}
    raise AssertionError("The task ended without deferring.")


def die_at_first_pause(instance, task):
    try:
        with mock.patch("airflow_mltrain.clock.sleep", side_effect=Killed):
            run(instance, task)
    except Killed:
        return
    raise AssertionError("The task never paused.")


def fire(deferral):
    return asyncio.run(tasks._first_event(triggers.WaitTrigger(**deferral["kwargs"])))


def accepts(task):
    try:
        context = tasks.TaskInstance().context(_operator(**task))
        context["task"].native_requests(context)
    except (BadArgument, Refused):
        return False
    return True


def mltrain(words):
    with tempfile.TemporaryFile("w+") as output:
        os.dup2(output.fileno(), 1)
        try:
            code = cli.main(words)
        finally:
            os.dup2(2, 1)
        assert code == 0, f"mltrain {words} exited with {code}."
        output.seek(0)
        return output.read()


def _operator(operator, **arguments):
    return getattr(airflow_mltrain, operator)(**arguments)


def _instance(run_id, started, tries):
    instance = tasks.TaskInstance(run_id)
    instance.dag_run.start_date, instance.try_number = datetime.fromisoformat(started), tries
    return instance


def serve(folder):
    assert all(each.__file__.startswith(folder) for each in (airflow_mltrain, tasks))
    triggers._EARLIEST_EVENT = 0.0
    for line in sys.stdin:
        action, env, arguments = json.loads(line)
        for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
            del os.environ[name]
        os.environ.update(env)
        backends.forget()
        try:
            answer = {"value": globals()[action](**arguments)}
        except Exception as error:
            traceback.print_exc()
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=ANSWERS, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
