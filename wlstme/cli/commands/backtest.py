"""Retrain on a rolling origin, and compare models over the whole test period."""

from argparse import ArgumentParser

OVERRIDES = True


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Any key can be overridden, as in --data.split.test=2020-01-01. The same command resumes "
        "the backtest, or works on it alongside others."
    )
    parser.add_argument(
        "--config", action="append", default=[], metavar="FILE", help="a YAML file; may be repeated"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the backtest's folder")
    parser.add_argument(
        "--every", default="1MS", help="between origins, such as 7D, 3MS or 1YS; default 1MS"
    )
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="seeds of each model")
    parser.add_argument(
        "--model",
        dest="models",
        action="append",
        default=[],
        metavar="NAME",
        help="may be repeated",
    )
    parser.add_argument("--score", default="mae", help="what to rank by, as in `wlstme compare`")
