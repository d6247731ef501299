"""`wlstme prepare`, which takes the arguments of `wlstme train`."""

from argparse import Namespace

from wlstme.cli.train import OVERRIDES, add_arguments

__all__ = ["OVERRIDES", "add_arguments", "run"]


def run(args: Namespace) -> None:
    from wlstme.training.preparation import prepare

    prepare(args.config, args.out, args.overrides)
