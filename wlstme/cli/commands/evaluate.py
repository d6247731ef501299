"""Score a trained run, on its own store or another."""

from argparse import ArgumentParser

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Overrides such as --evaluation.above=75 or --data.split.end=2020-12-31 change what is "
        "scored. They and --store write under RUN/evaluations, and leave RUN/test as it is."
    )
    parser.add_argument("run", metavar="RUN", help="a trained run's folder")
    parser.add_argument("--store", help="score on this store instead of the run's own")
