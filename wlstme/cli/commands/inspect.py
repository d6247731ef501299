"""Summarise a store and suggest a config."""

from argparse import ArgumentParser


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a Zarr or netCDF store")
    parser.add_argument(
        "--out", metavar="PAGE", help="also write a page with figures, such as store.html"
    )
