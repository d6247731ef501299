"""Train one network on many stores, for forecasts of networks that it has never seen."""

from argparse import ArgumentParser

from wlstme.cli.commands import train

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    train.add_arguments(parser)
    parser.epilog = "Any key can be overridden, as in --model.steps=5000. Run it again to resume."
