"""Issue a forecast from a run, a bundle or pretrained weights."""

import gc
from argparse import ArgumentParser, Namespace

import wlstme


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a bundle's or a run's folder, or `pretrained`"
    )
    parser.add_argument("--store", required=True, help="the store that holds the recent data")
    parser.add_argument(
        "--at",
        metavar="TIME",
        help="the issue time, as in 2016-03-01T12:00, or `now`; default: the last observed target",
    )
    parser.add_argument(
        "--sites", metavar="TABLE", help="also forecast these places: a table of id, lat and lon"
    )
    parser.add_argument(
        "--scenarios", action="store_true", help="add the joint scenarios behind derived quantities"
    )
    parser.add_argument(
        "--out", required=True, metavar="FILE", help=".csv, .parquet, .nc, .zarr, .geojson or .html"
    )
    task = parser.add_argument_group("with pretrained weights")
    for name, meaning in {
        "target": "the variables to forecast",
        "past": "other variables, known up to the issue time",
        "future": "variables that are also known for the times being forecast",
    }.items():
        task.add_argument(f"--{name}", nargs="+", action="extend", metavar="NAME", help=meaning)
    task.add_argument("--horizon", type=int, metavar="STEPS", help="default: a day's worth")


def run(args: Namespace) -> None:
    # Imports are most of a small forecast's time, and the collector would search their growing
    # heap again and again. One forecast leaves too little garbage to matter.
    gc.disable()
    try:
        options = ("at", "sites", "scenarios", "target", "past", "future", "horizon")
        wlstme.forecast(args.model, args.store, args.out, **{o: getattr(args, o) for o in options})
    finally:
        gc.enable()
