"""The `wlstme` command.

The module `wlstme.cli.NAME` has `add_arguments(parser)` and `run(args)`. One that sets
`OVERRIDES = True` gets the arguments it does not know, such as `--data.horizon=6`, in
`args.overrides`.
"""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from datamodules.errors import UserError
from wlstme import __version__

COMMANDS = {
    "demo": "simulate a network, then train and evaluate on it",
    "ingest": "turn tables, station files and weather grids into a store",
    "inspect": "summarise a store and suggest a config",
    "simulate": "write a simulated store",
    "prepare": "build the feature cache of a large store ahead of training",
    "train": "train a model and score it on the test period; run it again to resume",
    "evaluate": "score a trained run, on its own store or another",
    "compare": "rank runs on the forecasts that they have in common",
    "tune": "search settings on validation scores",
    "export": "write a run as a bundle for daily use",
    "forecast": "issue a forecast from a run or a bundle",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="wlstme", description="Forecast anything measured at a network of stations."
    )
    parser.add_argument("--version", action="version", version=f"wlstme {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    name = parser.parse_args(argv[:1]).command
    module, command = import_module(f"wlstme.cli.{name}"), commands.choices[name]
    module.add_arguments(command)
    if getattr(module, "OVERRIDES", False):
        args, rest = command.parse_known_args(argv[1:])
        args.overrides = rest
    else:
        args = command.parse_args(argv[1:])
    atexit.register(gc.freeze)  # Python's last search for garbage takes up to a second
    try:
        return module.run(args) or 0
    except (UserError, OSError) as error:
        print(f"wlstme {name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"wlstme {name}: interrupted", file=sys.stderr)
        return 130
