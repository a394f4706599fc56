"""The current code, by its public names and by what Airflow itself calls.

A task is a dict, so that the release can be sent the same one: `operator`, and its arguments.
"""

import asyncio
import importlib
import json

import airflow_mltrain
from airflow_mltrain.cli import main


def build(operator, **arguments):
    return getattr(airflow_mltrain, operator)(**arguments)


def run(instance, task):
    return instance.run(build(**task))


def fire(deferral):
    """Rebuild a trigger from its row, as a triggerer does, and give its event."""
    module, _, name = deferral["classpath"].rpartition(".")
    trigger = getattr(importlib.import_module(module), name)(**deferral["kwargs"])

    async def first_event():
        async for event in trigger.run():
            return json.loads(json.dumps(event.payload))
        raise AssertionError("The trigger ended without an event.")

    return asyncio.run(first_event())


def resume(instance, task, deferral, event):
    """Go on with the try that deferred."""
    instance.try_number -= 1
    context = instance.context(build(**task, deferrable=True))
    return context["task"].resume_execution(deferral["method"], {"event": event}, context)


def mltrain(capfd, *words):
    """Give what the command prints."""
    capfd.readouterr()
    code = main(list(words))
    printed = capfd.readouterr()
    assert code == 0, printed.err
    return printed.out
