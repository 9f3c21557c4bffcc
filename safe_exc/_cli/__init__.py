"""The command line."""

import argparse
import os
import sys

from .. import __version__
from .check import check
from .demo import demo
from .show import show


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m safe_exc", description="Get a worker's failure to its caller whole."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="run the same failures without and with safe_exc")
    demo.add_argument("--ray", action="store_true", help="on a local Ray, not a process pool")
    check = commands.add_parser(
        "check",
        help="find the functions and exception classes that will not travel",
        description="Import each target, then try each function as Ray ships it and each exception "
        "class. Exits 0 when clean, 1 with findings, 2 for a target that will not import.",
    )
    check.add_argument(
        "targets", nargs="+", metavar="TARGET", help="module, package or module:name"
    )
    check.add_argument(
        "--pickler", metavar="MODULE", help="default: ray.cloudpickle or cloudpickle, if installed"
    )
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    show = commands.add_parser("show", help="print stored JSON failures as tracebacks")
    show.add_argument("file", metavar="FILE", help="JSON or JSON Lines; - for standard input")
    for each in (parser, demo, check, show):
        each.add_argument("--version", action="version", version=f"safe_exc {__version__}")
    return parser


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As with ``| head``.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    return status


def _run(options: argparse.Namespace) -> int:
    if options.command == "demo":
        return demo(on_ray=options.ray)
    if options.command == "check":
        return check(options.targets, options.pickler, as_json=options.json)
    return show(options.file)
