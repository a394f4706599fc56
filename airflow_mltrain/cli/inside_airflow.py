"""Loads Airflow as its own command line would, less its chatter."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from unittest import mock

from airflow_mltrain.config import connections
from airflow_mltrain.model import urls
from airflow_mltrain.model.terminal import only_colours


@contextlib.contextmanager
def running(verbose: bool) -> Iterator[None]:
    variables = {
        # As in `airflow connections get`: look in the metadata database too.
        "_AIRFLOW_PROCESS_CONTEXT": "server",
        "AIRFLOW__LOGGING__LOGGING_LEVEL": "DEBUG" if verbose else "CRITICAL",
        # Before 3.2, loading one DAG file would load Airflow's examples too.
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        # Deep enough to hold the DAG file's own line.
        "AIRFLOW__CORE__DAGBAG_IMPORT_ERROR_TRACEBACK_DEPTH": "100",
    }
    with mock.patch.dict(os.environ, variables), warnings.catch_warnings():
        if not verbose:
            warnings.simplefilter("ignore")
        # This sets up Airflow's logging, which would undo ours if it came second.
        import airflow  # noqa: F401

        with _our_log_as_plain_lines():
            yield


def without_secrets(text: str) -> str:
    text = urls.without_secrets(text)
    # If Airflow failed to load, it has read no secret.
    return connections.without_masked(text) if "airflow.sdk" in sys.modules else text


class _PlainLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(only_colours(without_secrets(record.getMessage())), file=sys.stderr, flush=True)


@contextlib.contextmanager
def _our_log_as_plain_lines() -> Iterator[None]:
    logger, handler = logging.getLogger("airflow_mltrain"), _PlainLines()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
