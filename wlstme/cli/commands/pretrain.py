"""Train one network on many stores, for forecasts of networks that it has never seen."""

from argparse import ArgumentParser

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Any key can be overridden, as in --model.steps=5000. Run it again to resume."
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="a YAML file; may be repeated"
    )
    parser.add_argument("--out", required=True, metavar="RUN", help="the run's folder")
