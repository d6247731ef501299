"""Score the forecasts that were issued against what happened."""

from argparse import ArgumentParser


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "forecasts", nargs="+", metavar="FORECAST_FILE", help="what `forecast` wrote, or a folder"
    )
    parser.add_argument("--store", required=True, help="the store that holds the observations")
    parser.add_argument("--bundle", help="also look for drift from this bundle's test scores")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
