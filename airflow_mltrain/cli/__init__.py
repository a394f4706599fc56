"""The `mltrain` command. Airflow and the SDKs are loaded only once the arguments are parsed."""

import pkgutil
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from .console import Console, reserved_stdout
from .exits import Exit, Stop
from .parser import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    try:
        if options.command == "demo":
            from . import demo

            return demo.run(options.output)
        with reserved_stdout() as stdout:
            return _run(options, Console(stdout, options.json))
    except KeyboardInterrupt:
        print("\nmltrain: Interrupted.", file=sys.stderr)
        return Exit.INTERRUPTED
    except BrokenPipeError:
        return Exit.BROKEN_PIPE


def _run(options: Namespace, console: Console) -> Exit:
    from . import inside_airflow

    try:
        with inside_airflow.running(options.verbose):
            command = pkgutil.resolve_name(f"{__name__}.{options.command}")
            return command(options, console) or Exit.OK
    except BrokenPipeError:
        raise
    except Exception as error:
        stop = Stop.because_of(error)
        details = traceback.format_exc() if options.verbose else ""
        console.note(inside_airflow.without_secrets(f"{details}mltrain: {stop}"))
        return stop.code
