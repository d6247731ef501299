"""Search settings on validation scores."""

from argparse import ArgumentParser

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Any key can be overridden, as in --tune.trials=50 or --model=gbm. The same command resumes "
        "the study, or works on it alongside others."
    )
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="a YAML file; may be repeated"
    )
    parser.add_argument("--out", required=True, metavar="STUDY", help="the study's folder")
