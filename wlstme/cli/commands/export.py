"""Write a run as a bundle for daily use."""

from argparse import ArgumentParser


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its checkpoints")
    parser.add_argument("--out", required=True, metavar="BUNDLE", help="the bundle's folder")
    parser.add_argument(
        "--store", help="where the training store is now, if a checkpoint needs it to calibrate"
    )
