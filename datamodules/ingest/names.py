"""What columns are usually called, and how names are compared."""

import re
import unicodedata
from collections.abc import Container, Iterable
from fnmatch import fnmatchcase

from datamodules.common.errors import UserError, suggestion
from datamodules.common.text import fold

# The likeliest name comes first. Names are compared as `bare` leaves them.
_USUAL = {
    "date": "datetime timestamp validtime date datelocal day fecha fechahora datum data messdatum "
    "yyyymmdd yyyymmddhh yyyymm aaaammjj aaaammjjhh aaaamm "
    "datetimeutc dateutc timeutc zeitstempel dateheure 日期 日付 일시 날짜 时间 時間",
    "clock": "time timelocal hour hr hh hhmm hora heure stunde uhrzeit zeit ora uur tid "
    "timeutc hourutc horautc 时 時 小时",
    "half": "ampm",
    "zone": "tz tzcd timezone utcoffset",
    "year": "year yr yyyy yy ano any annee jahr anno 年",
    "month": "month mnth mon mo mm mes mois monat mese 月",
    "day": "day dd dy dia jour tag giorno 日",
    "day of year": "doy dayofyear yday",
    "minute": "minute mn minuto 分",
    "second": "second sec",
    "station": "station stationid stationcode stationsid stationno stationnumber siteid sitecode "
    "siteno site gaugeid gauge stn stid staid locationid sensorid wellid indicativo estacion "
    "codieoi numposte numersta climateid napsid airqualitystation 測站 站点 지점 stationname "
    "sitename location sensor well samplingpoint",
    "variable": "variable parameter param pollutant element species contaminant component 測項 "
    "airpollutant parametername variablename",
    "value": "value valor valeur wert measurement concentration result samplemeasurement",
    "units": "units unit unitats unidad unidades einheit unite unitofmeasurement unitsofmeasure",
    "lat": "lat latitude latitud breite geobreite sitelatitude gaugelat stationlat 緯度 纬度",
    "lon": "lon longitude long lng longitud lange geolaenge sitelongitude gaugelon stationlon "
    "經度 经度",
    "x": "x easting east utmx",
    "y": "y northing north utmy",
    "elevation": "elevation elev altitude altitud alti",
}
USUAL = {role: names.split() for role, names in _USUAL.items()}
TIME_NAMES = [*USUAL["date"], *USUAL["year"], "time"]
RESERVED = ("time", "station", "lat", "lon", "issued", "lead", "zarr.json")

_BRACKETS = re.compile(r"(.*\S)\s*(?:\((.+)\)|\[(.+)\])")
_UNIT = re.compile(r".*[/°%].*|deg.*|[CFKms]|[cmk]m|[hk]?Pa|mb(ar)?|pp[mbt]|cfs|in|ft|.* \w+-\d")


def bare(name: str) -> str:
    """A column name's letters and digits, without accents, a closing remark or a `//translation`."""
    name = re.sub(r"(?<=\S)\s*([(\[].*[)\]]|//.*)$", "", fold(name))
    name = unicodedata.normalize("NFKD", name)
    return unicodedata.normalize("NFC", "".join(filter(str.isalnum, name)))


def usual(role: str, columns: Iterable[str]) -> str | None:
    """The column with the likeliest name for `role`, if there is one."""
    found = {bare(column): column for column in reversed(list(columns))}
    return next((found[name] for name in USUAL[role] if name in found), None)


def lookup(name: str, columns: Iterable[str]) -> str | None:
    """The column that a user means by `name`."""
    columns = list(columns)
    alike = (c for c in columns if fold(name) in (fold(c), fold(split_units(c)[0])))
    stems = (c for c in columns if fold(c) == fold(split_units(name)[0]))  # typed with its units
    return name if name in columns else next(alike, None) or next(stems, None)


def require(name: str, columns: Iterable[str], where: str, kind: str = "column") -> str:
    """Like `lookup`, for a name that must be there."""
    columns = list(columns)
    if (found := lookup(name, columns)) is None:
        raise UserError(f"{where} has no {kind} '{name}'. {suggestion(name, columns)}")
    return found


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether one of the names or `*` patterns stands for `name`."""
    if not patterns:
        return False
    forms = (fold(name), fold(split_units(name)[0]))
    return any(
        fold(p) == form or fnmatchcase(form, fold(p)) or fold(split_units(p)[0]) == forms[0]
        for p in patterns
        for form in forms
    )


def split_units(header: str) -> tuple[str, str | None]:
    """`PRCP(mm/day)` is a name and units; `CO(GT)` is only a name."""
    if not (parts := _BRACKETS.fullmatch(header)) or not (parts[3] or _UNIT.fullmatch(parts[2])):
        return header, None
    units = (parts[2] or parts[3]).strip()
    if ": " in units:  # a remark, as in `Temp, °F (S/N: 12)`
        return parts[1], parts[1].partition(", ")[2] or None
    return parts[1], units


def unrepeated(column: str, columns: Container[str]) -> str:
    """A column's name as the file has it: `Hora` for the `Hora.2` that tells it from the first."""
    stem, _, count = column.rpartition(".")
    return stem if count.isdigit() and stem in columns else column


def storable(name: str) -> str:
    """A name that Zarr takes as one array, and that no coordinate has."""
    name = re.sub(r"[/\\\x00-\x1f]|^\.|^__+", "_", name.strip())[:80]
    return f"{name}_" if name in RESERVED or not name else name


class Spellings:
    """One spelling for names that have the same `spelling_key`: the first."""

    def __init__(self, case_sensitive: bool = False) -> None:
        self.case_sensitive = case_sensitive
        self.respelt: dict[str, str] = {}
        self.exact: set[str] = set()
        self._first: dict[str, str] = {}

    def add(self, names: Iterable[str]) -> None:
        """Take these names as distinct, whatever their case."""
        for name in names:
            self.exact.add(name)
            self._first.setdefault(spelling_key(name), name)

    def __contains__(self, name: str) -> bool:
        return name in self.exact or (not self.case_sensitive and spelling_key(name) in self._first)

    def __call__(self, name: str) -> str:
        if name not in self:
            self.add([name])
        elif name not in self.exact:
            return self.respelt.setdefault(name, self._first[spelling_key(name)])
        return name


def spelling_key(name: str) -> str:
    """What two spellings of a name share. A table that went through pandas has `7.0` for `7`."""
    return re.sub(r"^(\d+)\.0$", r"\1", fold(name)).removesuffix(".")
