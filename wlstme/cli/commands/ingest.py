"""Turn tables, station files and weather grids into a store.

Each option sets the recipe key of the same name.
"""

import argparse
from typing import Any

import wlstme
from datamodules.common.allocator import SMALL_BLOCKS, keep_freed_memory
from datamodules.common.errors import UserError

MANY: dict[str, Any] = {"action": "append"}
SWITCH: dict[str, Any] = {"action": "store_const", "const": True}
PAIRS = ("shift", "read_as", "rename", "select", "aggregate")

OPTIONS: dict[str, list[tuple[str, str | tuple[str, ...] | None, str, dict[str, Any]]]] = {
    "the store": [
        ("out", "STORE", "the Zarr store to write", {}),
        ("config", "RECIPE", "a YAML recipe; options given here win over it", {}),
        ("format", "NAME", "a publisher's format, such as ndbc or usgs; 'table' for none", {}),
        ("folder", "FOLDER", "where the recipe's files are", {}),
        ("stations", "TABLE", "ids, coordinates and attributes; may be repeated", MANY),
        ("stations-id", "COLUMN", "the ids in those tables, if they are not evident", {}),
        ("append", None, "add times, stations or variables to the store", SWITCH),
        ("overwrite", None, "with --append, let new values change stored ones", SWITCH),
        (
            "withdraw",
            ("VARIABLE", "STATION", "TIME"),
            "with --append, erase values; names may be patterns, and TIME may be FROM/TO",
            MANY | {"nargs": 3},
        ),
        ("replace", None, "make an existing store anew", SWITCH),
    ],
    "columns": [
        ("time", "COLUMN", "the time; repeat for date and hour, or year, month and day", MANY),
        ("station", "COLUMN", "the station ids; repeat for an id in several parts", MANY),
        ("station-in-name", "REGEX", "take the station from the file's name: '^(\\d+)_'", {}),
        ("site", "ID", "the station of a table that names none", {}),
        (
            "station-columns",
            "VARIABLE",
            "each column is a station, and holds this variable",
            {"nargs": "?", "const": "value"},
        ),
        ("variable", "COLUMN", "the column that names each row's variable", {}),
        ("value", "COLUMN", "the column that holds its value", {}),
        ("issued", "COLUMN", "the issue time, in a table of weather forecasts", {}),
        ("wind", ("SPEED", "DIRECTION"), "make wind_u and wind_v from these", {"nargs": 2}),
        ("wind-components", ("U", "V"), "call these wind_u and wind_v", {"nargs": 2}),
        ("keep", "PATTERN", "read only these variables", MANY),
        ("drop", "PATTERN", "leave out these columns or variables", MANY),
        ("only", "PATTERN", "read only these stations", MANY),
        ("attributes", "PATTERN", "columns that describe the station", MANY),
        ("rename", "OLD=NEW", "give a variable another name", MANY),
        ("crs", "CRS", "the projection of x and y, such as EPSG:32633", {}),
        ("case-sensitive", None, "tell apart names that differ in letter case", SWITCH),
    ],
    "times": [
        ("resample", "STEP", "means over 1h, 1D, 1MS or the like", {}),
        ("aggregate", "NAME=HOW", "with --resample, add NAME_max, NAME_min or NAME_sum", MANY),
        ("coverage", "SHARE", "the share of a step that a mean needs (0.75)", {}),
        ("timezone", "ZONE", "the clock that the times follow: Europe/Berlin, UTC+8", {}),
        ("shift", "PATTERN=SPAN", "move variables to the time they describe: 'Next_*=1D'", MANY),
        ("time-format", "FORMAT", "a strptime format, or 'excel' for day numbers", {}),
        ("stamps", "start|end", "which end of its hour a value is stamped with", {}),
        ("first-time", "TIME", "the time of the first row of an array without times", {}),
        ("step", "SPAN", "the time between its rows, such as 5min", {}),
        ("start", "TIME", "leave out earlier times", {}),
        ("end", "TIME", "leave out later times", {}),
        ("allow-gaps", None, "accept a few times that lie years from the rest", SWITCH),
    ],
    "values": [
        ("missing", "[VARIABLE=]CODE", "a number, word or pattern that means no value", MANY),
        ("measured", "[VARIABLE=]NUMBER", "a number such as 999 that is real", MANY),
        ("read-as", "[VARIABLE=]CODE=NUMBER", "what a code stands for: NR=0, RH=-1=0", MANY),
        ("flags", "PATTERN", "columns that flag the value on their left", MANY),
        ("valid", "FLAG", "a flag of good values; values with other flags are dropped", MANY),
        ("duplicates", "RULE", "where values differ: stop, first, last, mean or max", {}),
    ],
    "text files": [
        ("encoding", "NAME", "such as cp1252, latin-1, big5 or utf-16 (utf-8)", {}),
        ("stations-encoding", "NAME", "that of the station tables, if it differs", {}),
        ("separator", "CHARACTER", "one character, 'tab' or 'whitespace'", {}),
        ("decimal", "MARK", "'.' or ','", {}),
        ("header", "LINE", "the line of the column names", {}),
        (
            "columns",
            "A,B,C",
            "names for a table without a header, or for an array's channels",
            {"action": "extend", "type": lambda text: text.split(",")},
        ),
        ("sheet", "NAME", "read only this sheet", {}),
    ],
    "grids and second networks": [
        ("sample", "METHOD", "bilinear (for grids, the default), nearest or idw", {}),
        ("outside", "RULE", "for a station out of reach: stop, drop or blank", {}),
        ("max-distance", "KM", "how far a second network reaches (100)", {}),
        ("select", "DIMENSION=VALUE", "one level or member: level=850", MANY),
    ],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="tables, netCDF, Zarr or GRIB")
    groups = {title: parser.add_argument_group(title) for title in OPTIONS}
    for title, options in OPTIONS.items():
        for name, metavar, text, more in options:
            groups[title].add_argument(f"--{name}", metavar=metavar, help=text, **more)
    for order, example in (("day-first", "1 February"), ("month-first", "2 January")):
        groups["times"].add_argument(
            f"--{order}",
            dest="date_order",
            action="store_const",
            const=order,
            help=f"01/02/2020 is {example}",
        )
    groups["grids and second networks"].add_argument(
        "--no-leads",
        dest="leads",
        action="store_const",
        const=False,
        help="store forecasts as a series, by their shortest lead",
    )


def run(args: argparse.Namespace) -> None:
    keep_freed_memory(SMALL_BLOCKS)
    options = {key: value for key, value in vars(args).items() if value is not None}
    for key in options.keys() & PAIRS:
        options[key] = _mapping(key, options[key])
    wlstme.ingest(**options)


def _mapping(key: str, texts: list[str]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise UserError(f"--{key.replace('_', '-')} takes NAME=VALUE, not '{text}'.")
        mapping[name] = [*mapping.get(name, []), *value.split(",")] if key == "aggregate" else value
    return mapping
