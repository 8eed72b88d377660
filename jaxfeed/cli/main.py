"""The `jaxfeed` command."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Sequence

import jaxfeed
from jaxfeed.cli import bench, convert, explain, head, inspect, preview, verify
from jaxfeed.errors import printable
from jaxfeed.support.terminal import PrintableStream

_COMMANDS = (convert, inspect, head, verify, preview, explain, bench)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("jaxfeed", description=jaxfeed.__doc__)
    parser.add_argument("--version", action="version", version=f"jaxfeed {jaxfeed.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name, summary = module.__name__.rsplit(".", 1)[-1], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    with contextlib.redirect_stderr(PrintableStream(sys.stderr)):
        arguments = parser.parse_args(argv)
    handler, log = logging.StreamHandler(sys.stderr), logging.getLogger("jaxfeed")
    handler.setFormatter(logging.Formatter("jaxfeed: %(message)s"))
    log.addHandler(handler)
    try:
        with contextlib.redirect_stdout(PrintableStream(sys.stdout)):
            status = int(arguments.run(arguments) or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `jaxfeed head ... | head -1`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (jaxfeed.JaxfeedError, OSError) as error:
        print(printable(f"jaxfeed: error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jaxfeed: interrupted", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
