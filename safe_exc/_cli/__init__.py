"""The command line."""

import argparse
import importlib
import os
import sys
from typing import Any

from .. import __version__
from .output import is_closed_pipe


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number from 1, but got {text!r}")
    return int(text)


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=prog, description="Get a worker's failure to its caller whole."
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
    show = commands.add_parser(
        "show",
        help="print the failures in logs and JSON files",
        description="Print each failure that is in the files, as a JSON document or as a printed "
        "traceback. Exits 1 if something cannot be read, or if there is no failure.",
    )
    show.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="text, JSON, gzip, a folder or a pattern; - for standard input",
    )
    show.add_argument("--summary", action="store_true", help="one row for each bug")
    show.add_argument("--json", action="store_true", help="print the summary as JSON")
    debug = commands.add_parser("debug", help="open pdb on a stored failure")
    debug.add_argument("file", metavar="FILE", help="any file or folder that show reads")
    debug.add_argument(
        "--trusted",
        action="store_true",
        help="also read bytes from dumps(), which can run any code",
    )
    debug.add_argument(
        "--number", type=_positive, metavar="N", help="which failure, from 1; default: the last"
    )
    debug.add_argument(
        "--fingerprint", type=str.lower, metavar="HEX", help="a row of the summary, or its start"
    )
    status = commands.add_parser(
        "status",
        help="say what the SAFE_EXC variables put in force",
        description="Print what a program that was started here would have in force. Exits 1 if "
        "a variable has a mistake in it.",
    )
    status.add_argument(
        "--check",
        action="store_true",
        help="import each covered library, and exit 1 unless the switch is on and every hook holds",
    )
    for each in (parser, demo, check, show, debug, status):
        each.add_argument("--version", action="version", version=f"safe_exc {__version__}")
    return parser


def script() -> int:
    """The ``safe-exc`` command. As with ``python -m``, the current folder is importable."""
    return main(prog="safe-exc", importable=os.getcwd())


def main(
    argv: list[str] | None = None, prog: str = "python -m safe_exc", importable: str | None = None
) -> int:
    options = _parser(prog).parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = _run(options, importable)
        sys.stdout.flush()
    except OSError as error:
        if not is_closed_pipe(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _run(options: argparse.Namespace, importable: str | None) -> Any:
    is_summary = options.command == "show" and (options.summary or options.json)
    # Only the one that runs is imported: the others bring pdb, multiprocessing and more.
    module = importlib.import_module(".summary" if is_summary else f".{options.command}", __name__)
    if importable is not None:  # Only now, so that no file there stands in for a module of ours.
        sys.path.insert(0, importable)
    if options.command == "demo":
        return module.demo(on_ray=options.ray)
    if options.command == "status":
        return module.print_status(check=options.check)
    if options.command == "check":
        return module.check(options.targets, options.pickler, as_json=options.json)
    if options.command == "debug":
        return module.debug(
            options.file, options.number, options.fingerprint, trusted=options.trusted
        )
    if is_summary:
        return module.summarise(options.files, as_json=options.json)
    return module.show(options.files)
