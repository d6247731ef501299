"""Train a model and score it on the test period; run it again to resume."""

from argparse import ArgumentParser

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Any key can be overridden, as in --data.horizon=6 or --model=gbm."
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="a YAML file; may be repeated"
    )
    parser.add_argument("--out", required=True, metavar="RUN", help="the run's folder")
