"""Update a run with a store's newer data, and compare it with the model in service."""

from argparse import ArgumentParser

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Any key can be overridden, as in --trainer.devices=2."
    parser.add_argument("run", metavar="RUN", help="the run in service, which is only read")
    parser.add_argument("--store", required=True, help="the store with newer data")
    parser.add_argument("--out", required=True, metavar="NEW_RUN", help="the new run's folder")
    parser.add_argument(
        "--final", action="store_true", help="learn from the times that were compared on, too"
    )
