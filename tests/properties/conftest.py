import contextlib
import gc
import importlib
import logging

import pytest
import requests

from tests.properties import workers


@pytest.fixture(params=["local", "azure_batch", "kubernetes", "vertex"])
def service(request, monkeypatch):
    module = importlib.import_module(f"tests.properties.worlds.{request.param}")
    with opened(module.Service, request, monkeypatch) as service:
        yield service


@contextlib.contextmanager
def opened(kind, request, monkeypatch):
    service = kind(request, monkeypatch)
    workers.install(monkeypatch)
    # These save time: searching the environment for proxies, logging, and collecting the SDKs.
    never = property(lambda _: False, lambda *_: None)
    monkeypatch.setattr(requests.Session, "trust_env", never, raising=False)
    logging.disable(logging.ERROR)
    gc.freeze()
    yield service
    gc.unfreeze()
    logging.disable(logging.NOTSET)
