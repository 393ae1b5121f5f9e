"""The `flights` example as a plain DuckDB script: the peer of benchmarks/load.py.

    python benchmarks/load_by_hand.py PROJECT [dedupe]

It trusts the files to be well formed and every number to be whole, which dq does not.
"""

import sys
from pathlib import Path

import duckdb
from flight_files import COLUMNS, INTEGERS

PRESENT = ("FlightDate", "Reporting_Airline", "Origin", "Dest", "CRSDepTime", "CRSArrTime")
TIMES = ("CRSDepTime", "CRSArrTime", "DepTime", "WheelsOff", "WheelsOn", "ArrTime")
DURATIONS = ("CRSElapsedTime", "ActualElapsedTime", "AirTime")
CAUSES = ("CarrierDelay", "WeatherDelay", "NASDelay", "SecurityDelay", "LateAircraftDelay")
HHMM = "([01][0-9]|2[0-3])[0-5][0-9]|2400"
BROKEN = {
    **{f"{c}_missing": f"{c} IS NULL" for c in (*PRESENT, "CRSElapsedTime", "Distance")},
    **{f"{c}_code": f"NOT REGEXP_FULL_MATCH({c}, '[A-Z]{{3}}')" for c in ("Origin", "Dest")},
    **{f"{c}_hhmm": f"NOT REGEXP_FULL_MATCH({c}, '{HHMM}')" for c in TIMES},
    **{f"{c}_range": f"{c} > 1440 OR ({c} <= 0 AND Cancelled <> 1)" for c in DURATIONS},
    **{f"{c}_negative": f"{c} < 0" for c in CAUSES},
    "distance": "Distance <= 0",
    "cancelled_and_diverted": "Cancelled = 1 AND Diverted = 1",
}


def main(project: Path, dedupe: bool) -> None:
    names = [name for name, _, _ in COLUMNS]
    types = {**dict.fromkeys(INTEGERS, "BIGINT"), "FlightDate": "DATE"}
    db = duckdb.connect(project / "by_hand.duckdb", config={"memory_limit": "2GB"})
    db.execute("SET enable_progress_bar = false")
    for at, file in enumerate(sorted(project.glob("pipelines/incoming/*.csv"))):
        db.execute(
            f"""{"INSERT INTO raw_flights" if at else "CREATE TABLE raw_flights AS"}
            SELECT {", ".join(names)}, $name AS _file, ROW_NUMBER() OVER () + 1 AS _line,
              $name || '-' || _line AS _row, NOW() AS _loaded_at
            FROM READ_CSV($path, header = true, all_varchar = true)""",
            {"name": file.name, "path": str(file)},
        )
    typed = [f"TRY_CAST({c} AS {types[c]}) AS {c}" if c in types else c for c in names]
    db.execute(
        f"CREATE TABLE flights AS SELECT {', '.join(typed)}, _row, _file, _line FROM raw_flights"
    )
    if dedupe:
        texts = ", '|', ".join(name for name in names if name not in types)
        folded = f"REGEXP_REPLACE(LOWER(STRIP_ACCENTS(CONCAT({texts}))), '  +', ' ', 'g')"
        values = ", '|', ".join(types)
        content = f"MD5(CONCAT({folded}, '|', {values}))"
        db.execute(
            f"""CREATE TABLE duplicates AS SELECT flights.*, _kept_row FROM flights JOIN (
              SELECT _row, FIRST_VALUE(_row) OVER (PARTITION BY content ORDER BY _file, _line)
                AS _kept_row
              FROM (SELECT _row, _file, _line, {content} AS content FROM flights)
              QUALIFY _row <> _kept_row) USING (_row);
            DELETE FROM flights WHERE _row IN (SELECT _row FROM duplicates)"""
        )
    bad = f"COALESCE({' OR '.join(f'({rule})' for rule in BROKEN.values())}, false)"
    reasons = ", ".join(f"CASE WHEN {rule} THEN '{name}' END" for name, rule in BROKEN.items())
    db.execute(
        f"""CREATE TABLE judged_flights AS
          SELECT * EXCLUDE (_file, _line) FROM flights WHERE NOT {bad};
        CREATE TABLE quarantine AS
          SELECT *, CONCAT_WS(',', {reasons}) AS _reasons FROM flights WHERE {bad}"""
    )
    db.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] == ["dedupe"])
