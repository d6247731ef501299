"""Simulate a network, then train and evaluate on it."""

from argparse import ArgumentParser


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        default="wlstme-demo",
        metavar="DIR",
        help="where the store, config and run go (default: %(default)s)",
    )
