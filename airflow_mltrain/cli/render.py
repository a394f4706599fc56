"""`mltrain render`: what a task would send, with no database, connection or network."""

import json
from argparse import Namespace

from airflow_mltrain.offline.unknowns import Unknowns

from . import dag_file
from .console import Console


def run(options: Namespace, console: Console) -> None:
    unknowns = Unknowns(dict(options.var))
    with unknowns.in_place_of_airflows():
        task, dry_run = dag_file.dry_run(options, unknowns)
        requests = dry_run.requests(task)
    console.answer(requests, json.dumps(requests, indent=2))
