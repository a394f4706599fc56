"""Reads the options that say which service a command is about."""

from argparse import Namespace

from airflow_mltrain.lifecycle.service import Service

from .parser import backend_options


def where(options: Namespace) -> dict[str, str | None]:
    return {name: getattr(options, name, None) for name in backend_options()}


def service_for(options: Namespace) -> Service:
    return Service.behind(options.conn_id, **where(options))
