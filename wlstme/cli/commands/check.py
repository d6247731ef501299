"""Say whether these GPUs and nodes are ready to train."""

from argparse import ArgumentParser

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "It takes the arguments of `train`, and heeds their devices and W&B settings."
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="a YAML file; may be repeated"
    )
    parser.add_argument("--out", default=".", metavar="RUN", help="where the run would be written")
