"""The `wlstme` command.

The module `wlstme.cli.commands.NAME` has `add_arguments(parser)`, and its first line is its help. The
arguments go by name to the function `wlstme.NAME`, unless the module has a `run(args)` of its own.
With `OVERRIDES = True`, those that it does not know, such as `--data.horizon=6`, are `overrides`.
"""

import argparse
import atexit
import gc
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import wlstme
from datamodules.common.console import say
from datamodules.common.errors import UserError
from datamodules.common.parallel import limit_libraries
from wlstme.cli import commands as folder
from wlstme.cluster.pausing import exit_status, terminating_tidily

COMMANDS = {
    file.name: import_module(f"{folder.__name__}.{file.name}")
    for file in pkgutil.iter_modules(folder.__path__)
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    limit_libraries()
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="wlstme", description="Forecast anything measured at a network of stations."
    )
    parser.add_argument("--version", action="version", version=f"wlstme {wlstme.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        summary = str(module.__doc__).splitlines()[0]
        commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    name = parser.parse_args(argv[:1]).command
    module, command = COMMANDS[name], commands.choices[name]
    module.add_arguments(command)
    if getattr(module, "OVERRIDES", False):
        args, rest = command.parse_known_args(argv[1:])
        args.overrides = rest
    else:
        args = command.parse_args(argv[1:])
    atexit.register(gc.freeze)  # Python's last search for garbage takes up to a second
    try:
        with terminating_tidily():
            status = 0
            if hasattr(module, "run"):
                status = module.run(args) or 0
            else:
                getattr(wlstme, name)(**vars(args))
        if "torch" in sys.modules:  # without it there are no ranks
            _end_launched_rank(status)
        return status
    except (UserError, OSError, KeyboardInterrupt) as error:
        # Of several ranks, only those that have something to add are not quiet.
        say(f"wlstme {name}: {'interrupted' if isinstance(error, KeyboardInterrupt) else error}")
        _end_launched_rank(status := exit_status(error))
        return status
    except ModuleNotFoundError as error:
        from importlib.metadata import distributions

        if not any(distributions(name="wlstme-forecast")):
            raise
        say(
            f"wlstme {name}: this needs {error.name}, which wlstme-forecast leaves out. It ingests, "
            "forecasts from a bundle and verifies; for the rest, install wlstme."
        )
        return 1
    finally:
        # A launcher sends SIGTERM once one rank has ended, which would hide the others' status.
        atexit.register(signal.signal, signal.SIGTERM, signal.SIG_IGN)


def _end_launched_rank(status: int) -> None:
    """Keep a rank's status, which an abort during the interpreter's shutdown would replace."""
    from wlstme.cluster import ranks, watch

    if ranks.count() > 1:  # only a launcher's group outlives the command
        atexit.register(watch.exit_at_once, status)
