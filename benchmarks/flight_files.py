"""Made-up flights in the layout of the US On-Time Performance files: 109 columns, trailing comma.

    python benchmarks/flight_files.py FOLDER ROWS [FILES [COPIES]]

The files of the `flights` example are its 240 rows.
"""

import sys
from pathlib import Path

import duckdb

FAULTS = [
    {"FlightDate": "NULL"},
    {"Reporting_Airline": "NULL"},
    {"Origin": "'jfk'"},
    {"Dest": "'LAXX'"},
    {"CRSDepTime": "'1275'"},
    {"CRSElapsedTime": "1441"},
    {"AirTime": "0", "Cancelled": "0"},
    {"Cancelled": "1", "Diverted": "1"},
    {"WeatherDelay": "-5"},
    {"Distance": "0", "ArrTime": "'2460'", "Dest": "NULL"},
]
"""One bad row each, as SQL for the cells that differ."""

_FLIGHTS = """
CREATE MACRO draw(i, salt, n) AS CAST(HASH(i, salt) % n AS INTEGER);
CREATE MACRO letters(n) AS CHR(65 + n % 26) || CHR(65 + n // 26) || CHR(65 + n * 7 % 26);
CREATE MACRO hhmm(m) AS PRINTF('%02d%02d', (m + 1439) % 1440 // 60 + (m % 60 = 0)::INT, m % 60);
CREATE MACRO hour_block(m) AS PRINTF('%02d00-%02d59', m % 1440 // 60, m % 1440 // 60);
CREATE MACRO flights(start, stop, month) AS TABLE SELECT i,
  MAKE_DATE(2025, month, 1 + draw(i, 1, 28)) AS day,
  draw(i, 2, 8) AS carrier,
  draw(i, 3, 340) AS origin,
  (origin + 1 + draw(i, 4, 339)) % 340 AS dest,
  80 + draw(origin * dest, 5, 2700) AS miles,
  300 + draw(i, 6, 1140) AS leaves,
  45 + miles // 8 AS planned,
  draw(i, 7, 60) = 0 AS called_off,
  NOT called_off AND draw(i, 8, 300) = 0 AS turned,
  CASE WHEN called_off THEN NULL WHEN draw(i, 9, 100) < 12 + 2 * carrier
    THEN draw(i, 10, 180) ELSE draw(i, 10, 20) - 12 END AS late_out,
  CASE WHEN NOT turned THEN late_out + draw(i, 11, 20) - 12 END AS late_in,
  CASE WHEN NOT called_off THEN 8 + draw(i, 12, 12) END AS taxi_out,
  CASE WHEN late_in IS NOT NULL THEN 3 + draw(i, 13, 8) END AS taxi_in,
  CASE WHEN late_in >= 15 THEN [0, 0, 0, 1, 2, 2, 4, 4, 4, 4, 3][1 + draw(i, 14, 11)] END AS cause
FROM RANGE(start, stop) AS t(i)
"""
_TEXT, _WHOLE, _POINTED = "'\"' || COALESCE({}, '') || '\"'", "{}", "{} || '.00'"
_CAUSES = ("Carrier", "Weather", "NAS", "Security", "LateAircraft")
_DIVERSION = {
    "Airport": _TEXT,
    "AirportID": _WHOLE,
    "AirportSeqID": _WHOLE,
    "WheelsOn": _TEXT,
    "TotalGTime": _POINTED,
    "LongestGTime": _POINTED,
    "WheelsOff": _TEXT,
    "TailNum": _TEXT,
}


def _airport(side: str, n: str) -> list[tuple[str, str, str]]:
    state = f"LEFT(letters({n} % 50), 2)"
    return [
        (f"{side}AirportID", _WHOLE, f"10000 + {n}"),
        (f"{side}AirportSeqID", _WHOLE, f"1000002 + 100 * {n}"),
        (f"{side}CityMarketID", _WHOLE, f"30000 + {n}"),
        (side, _TEXT, f"letters({n})"),
        (f"{side}CityName", _TEXT, f"'Port ' || letters({n}) || ', ' || {state}"),
        (f"{side}State", _TEXT, state),
        (f"{side}StateFips", _TEXT, f"PRINTF('%02d', 1 + {n} % 50)"),
        (f"{side}StateName", _TEXT, f"'State of ' || {state}"),
        (f"{side}Wac", _WHOLE, f"11 + {n} % 50"),
    ]


def _delay(side: str, long: str, late: str, planned: str) -> list[tuple[str, str, str]]:
    return [
        (f"CRS{side}Time", _TEXT, f"hhmm({planned})"),
        (f"{side}Time", _TEXT, f"hhmm({planned} + {late})"),
        (f"{side}Delay", _POINTED, late),
        (f"{side}DelayMinutes", _POINTED, f"{late} * ({late} > 0)::INT"),
        (f"{side}Del15", _POINTED, f"({late} >= 15)::INT"),
        (f"{long}DelayGroups", _WHOLE, f"FLOOR({late} / 15)::INT"),
        (f"{side}TimeBlk", _TEXT, f"hour_block({planned})"),
    ]


COLUMNS = [
    ("Year", _WHOLE, "YEAR(day)"),
    ("Quarter", _WHOLE, "QUARTER(day)"),
    ("Month", _WHOLE, "MONTH(day)"),
    ("DayofMonth", _WHOLE, "DAY(day)"),
    ("DayOfWeek", _WHOLE, "ISODOW(day)"),
    ("FlightDate", _WHOLE, "day"),
    ("Reporting_Airline", _TEXT, "'X' || CHR(65 + carrier)"),
    ("DOT_ID_Reporting_Airline", _WHOLE, "19000 + carrier"),
    ("IATA_CODE_Reporting_Airline", _TEXT, "'X' || CHR(65 + carrier)"),
    ("Tail_Number", _TEXT, "'N' || (100 + draw(i, 15, 700)) || 'X' || CHR(65 + carrier)"),
    ("Flight_Number_Reporting_Airline", _TEXT, "(1 + i % 6997)::TEXT"),
    *_airport("Origin", "origin"),
    *_airport("Dest", "dest"),
    *_delay("Dep", "Departure", "late_out", "leaves"),
    ("TaxiOut", _POINTED, "taxi_out"),
    ("WheelsOff", _TEXT, "hhmm(leaves + late_out + taxi_out)"),
    ("WheelsOn", _TEXT, "hhmm(leaves + planned + late_in - taxi_in)"),
    ("TaxiIn", _POINTED, "taxi_in"),
    *_delay("Arr", "Arrival", "late_in", "leaves + planned"),
    ("Cancelled", _POINTED, "called_off::INT"),
    ("CancellationCode", _TEXT, "CASE WHEN called_off THEN CHR(65 + draw(i, 16, 3)) END"),
    ("Diverted", _POINTED, "turned::INT"),
    ("CRSElapsedTime", _POINTED, "planned"),
    ("ActualElapsedTime", _POINTED, "planned + late_in - late_out"),
    ("AirTime", _POINTED, "planned + late_in - late_out - taxi_out - taxi_in"),
    ("Flights", _POINTED, "1"),
    ("Distance", _POINTED, "miles"),
    ("DistanceGroup", _WHOLE, "LEAST(1 + miles // 250, 11)"),
    *((f"{x}Delay", _POINTED, f"late_in * (cause = {at})::INT") for at, x in enumerate(_CAUSES)),
    ("FirstDepTime", _TEXT, "NULL"),
    ("TotalAddGTime", _POINTED, "NULL"),
    ("LongestAddGTime", _POINTED, "NULL"),
    ("DivAirportLandings", _WHOLE, "turned::INT"),
    ("DivReachedDest", _POINTED, "CASE WHEN turned THEN 0 END"),
    ("DivActualElapsedTime", _POINTED, "NULL"),
    ("DivArrDelay", _POINTED, "NULL"),
    ("DivDistance", _POINTED, "CASE WHEN turned THEN miles // 3 END"),
    *((f"Div{n}{part}", form, "NULL") for n in range(1, 6) for part, form in _DIVERSION.items()),
]
"""Name, how it is written, and its value."""
INTEGERS = [
    name
    for name, form, _ in COLUMNS[: -5 * len(_DIVERSION)]
    if form != _TEXT and name != "FlightDate"
]
"""Those that the example gives that type."""


def write_flights(folder: Path, rows: int, months: int = 3, copies: int = 0) -> None:
    """A file a month. `rows` counts the bad rows, and `copies` good ones that come twice."""
    distinct = rows - copies
    bad = [(2 * at + 1) * distinct // (2 * len(FAULTS)) for at in range(len(FAULTS))]
    if copies > bad[0] or len(set(bad)) < len(bad):
        raise ValueError(f"{rows} rows are too few for the bad rows and {copies} copies.")
    cells = []
    for name, form, value in COLUMNS:
        planted = [
            f"WHEN {i} THEN {x[name]}" for i, x in zip(bad, FAULTS, strict=True) if name in x
        ]
        cell = f"CASE i {' '.join(planted)} ELSE {value} END" if planted else value
        cells.append(f"{form.format(f'({cell})')}, ','")
    header = "".join(f'"{name}",' for name, _, _ in COLUMNS)
    folder.mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as db:
        db.execute(_FLIGHTS)
        for month in range(1, months + 1):
            start, stop = distinct * (month - 1) // months, distinct * month // months
            again = f"UNION ALL FROM flights(0, {copies}, 1)" if month == months else ""
            db.execute(
                f"""COPY (SELECT '{header}' UNION ALL SELECT CONCAT({", ".join(cells)})
                FROM (FROM flights({start}, {stop}, {month}) {again}))
                TO ? (HEADER false, QUOTE '', DELIMITER '|')""",
                [str(folder / f"ontime_2025-{month:02}.csv")],
            )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    write_flights(Path(sys.argv[1]), *map(int, sys.argv[2:]))
