"""The UK's National River Flow Archive: a station's daily series, under its description."""

import re
from collections.abc import Iterator

from datamodules.common.errors import UserError
from datamodules.ingest.formats.export import Described, Export
from datamodules.ingest.tabular.blocks import Stated

_ABOUT = re.compile(r'^"?(station|dataType)"?[,;\t]"?(\w+)"?[,;\t]"?(.*?)"?[,;\t]*$', re.M)
_LETTERS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"
"""The National Grid's squares, five by five from the north-west."""


def recognises(export: Export) -> bool:
    return "nrfa-public" in export.head[:500]


def read(export: Export) -> Iterator[Described]:
    about = {f"{part} {key}": text for part, key, text in _ABOUT.findall(export.head)}
    lines = export.lines()
    first = next((i for i, line in enumerate(lines) if re.match(r'"?\d', line)), None)
    if not (first and (site := about.get("station id"))):
        raise UserError(f"{export.name} has no line with its station's id, or no values.")
    name = about.get("dataType parameter", "value")
    separator = next((mark for mark in "\t;" if mark in lines[first]), ",")
    place = {
        "name": about.get("station name", ""),
        **_metres(about.get("station gridReference", "")),
    }
    yield Described(
        export.part([separator.join(["date", name, "remark"]), *lines[first:]], first - 1),
        Stated(site, places={site: place}, units={name: about.get("dataType units", "")}),
        time=["date"],
        drop=["remark"],
        crs="EPSG:27700",
        decimal=export.decimal,
    )


def _metres(reference: str) -> dict[str, str]:
    """The easting and northing of a reference such as TQ1770069800. Irish ones are not read."""
    if not (found := re.fullmatch(r"([HNOST])([A-HJ-Z])((?:\d\d){2,5})", reference)):
        return {}
    (row, col), (down, across) = (divmod(_LETTERS.index(found[i]), 5) for i in (1, 2))
    half = len(found[3]) // 2
    east, north = (int(digits.ljust(5, "0")) for digits in (found[3][:half], found[3][half:]))
    # The origin is the south-west corner of the square SV.
    x, y = (5 * (col - 2) + across) * 100_000 + east, (19 - 5 * row - down) * 100_000 + north
    return {"x": str(x), "y": str(y)}
