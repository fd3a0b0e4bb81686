"""Parses the command line, runs a command, and turns its outcome into an exit status.

A command is a module with `declare(parser)`, `run(options)`, which returns a report, and `show(report)`.
"""

import argparse
import contextlib
import io
import json
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import raydali
from raydali.cli import bench, doctor, index, preview, scan
from raydali.cli.text import PlainLog, paragraph
from raydali.errors import RaydaliError, SampleError
from raydali.printable import log, plain

_COMMANDS = {"doctor": doctor, "scan": scan, "index": index, "preview": preview, "bench": bench}
_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(plain(message))  # A shell's wildcard can put any file's name in it.


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `raydali` with these arguments, by default the process's own, and returns its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    handler = PlainLog(logging.WARNING)
    log.addHandler(handler)
    propagates, log.propagate = log.propagate, False
    try:
        command = _COMMANDS[options.command]
        with contextlib.redirect_stdout(sys.stderr):  # What a pipeline or Ray prints stays out of the report.
            report = command.run(options)
        if options.json:
            print(json.dumps(report, indent=2))
        else:
            command.show(report)
        sys.stdout.flush()
        return 0 if report["ok"] else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        return _PIPE_CLOSED
    except SampleError as error:
        message = f"Cannot load {plain(error.name)}: {error.reason}. `raydali scan` lists all bad samples."
    except (RaydaliError, OSError) as error:
        message = str(error)
    except Exception:  # The user's own pipeline can raise anything.
        message = traceback.format_exc().rstrip()
    finally:
        log.removeHandler(handler)
        log.propagate = propagates
    print(f"raydali: error: {paragraph(message)}", file=sys.stderr)
    return _FAILED


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="raydali", description="Checks a machine, a dataset or a pipeline.")
    parser.add_argument("--version", action="version", version=f"raydali {raydali.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        description = module.__doc__ or ""
        command = commands.add_parser(name, help=description.partition("\n")[0], description=description)
        module.declare(command)
        command.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser
