"""Seeded properties of reading values and of spelling distance."""

import json
import random
import struct
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dq_pipeline.clean.reader import Reader
from dq_pipeline.clean.reference import Reference
from dq_pipeline.clean.repairs.distance import Speller
from dq_pipeline.clean.settings import ColumnRules
from dq_pipeline.config.names import fold
from dq_pipeline.warehouse.text_sql import WHITESPACE
from dq_pipeline_tests.conformance.test_cleaning import as_csv
from dq_pipeline_tests.sources.test_reading import parquet, seeded, workbook

KINDS = {
    "integer": pa.int64(),
    "decimal": pa.decimal128(38, 12),
    "float": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}


def any_value(kind, chance):
    digits = chance.choice([-1, 1]) * chance.randrange(10 ** chance.randint(1, 18))
    if kind == "integer":
        return digits
    if kind == "decimal":
        return Decimal(digits).scaleb(-chance.choice([0, 2, 3, 3, 9, 12]))
    if kind == "float":
        [bits] = struct.unpack("d", chance.randbytes(8))
        return chance.choice([bits if abs(bits) < 1e300 else 0.0, digits / 1000, chance.random()])
    moment = datetime(1, 1, 1) + timedelta(microseconds=chance.randrange(315_537 * 10**12))
    return moment.date() if kind == "date" else moment


def as_a_workbook_holds(value):
    """Its writer keeps 16 digits and whole seconds, from March 1900 on."""
    if isinstance(value, date):
        value = value.replace(year=1904 + value.year // 4 * 4 % 96)
        return value.replace(microsecond=0) if isinstance(value, datetime) else value
    if isinstance(value, Decimal):
        return Decimal(repr(float(f"{value:.16g}")))
    return float(f"{value:.16g}") if isinstance(value, float) else value


def json_lines(header, rows):
    def written(value):
        return json.dumps(str(value)) if isinstance(value, date) else str(value)

    pairs = (zip(header, row, strict=True) for row in rows)
    lines = (",".join(f'"{k}":{written(v)}' for k, v in row if v is not None) for row in pairs)
    return "".join(f"{{{line}}}\n" for line in lines).encode()


@pytest.mark.parametrize(("seed", "mark"), [(0, None), (1, ",")])
def test_a_typed_value_comes_back_equal_or_is_quarantined(bench, seed, mark):
    chance, expected = random.Random(seed), {}
    header = ["id", *(f"a_{kind}" for kind in KINDS)]

    def rows(held=lambda value: value):
        for kind in list(KINDS) * 100:
            expected[len(expected)] = kind, (value := held(any_value(kind, chance)))
            yield [len(expected) - 1, *(value if one == kind else None for one in KINDS)]

    def localised(cell):
        return str(cell).replace(".", mark or ".") if isinstance(cell, float | Decimal) else cell

    columns = {f"a_{kind}": {"type": kind} for kind in KINDS} | {"id": {"type": "integer"}}
    for kind in ("integer", "decimal", "float") if mark else ():
        columns[f"a_{kind}"]["decimal"] = mark
    bench.pipeline(f"max_quarantined: 100%\ncolumns: {json.dumps(columns)}")
    bench.write("in/a.csv", as_csv(header, [map(localised, row) for row in rows()]))
    # A decimal comma in a text cell must not reach the stored numbers beside it.
    comma = [-1, None, "1,5", "1,5"]
    bench.write("in/b.xlsx", workbook(a=[header, *rows(as_a_workbook_holds), comma]))
    arrays = map(pa.array, zip(*rows(), strict=True), [pa.int64(), *KINDS.values()])
    bench.write("in/c.parquet", parquet(**dict(zip(header, arrays, strict=True))))
    bench.write("in/d.jsonl", json_lines(header, [*rows(), [*comma, None, None]]))
    bench.run()
    published = bench.sql(f"SELECT {', '.join(header)} FROM judged_t WHERE id >= 0")
    found = {n: dict(zip(KINDS, cells, strict=True))[expected[n][0]] for n, *cells in published}
    assert found == {n: expected[n][1] for n in found}
    held = {n for (n,) in bench.sql("SELECT id FROM quarantine WHERE id >= 0")}
    assert held == expected.keys() - found.keys()
    assert {expected[n][0] for n in held} <= {"integer", "decimal"}
    assert len(held) < len(expected) / 15


ZONES = ["America/New_York", "America/Sao_Paulo", "Europe/London", "Australia/Lord_Howe"]
FORMATS = ["%d/%m/%Y %H:%M:%S %Z", "%Y%m%dT%H%M%SZ", "%b %d %Y %I:%M:%S %p GMT", "%c +00:00"]


def read_time(text, zone, **rules):
    plain = Reader(ColumnRules(type="timestamp", **rules), "timestamp", None, zone).read(text, "")
    moment = datetime.fromisoformat(plain)
    return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))).astimezone(UTC)


@seeded
@given(st.integers(0, 2 * 10**9), st.sampled_from(ZONES), st.sampled_from(FORMATS))
def test_a_time_that_names_its_zone_is_that_instant(seconds, zone, layout):
    moment = datetime.fromtimestamp(seconds, UTC)
    assert read_time(moment.strftime(layout), zone, format=layout) == moment
    local = moment.astimezone(ZoneInfo(zone))
    if local.tzname().isalpha():
        assert read_time(local.strftime(FORMATS[0]), zone, format=FORMATS[0]) == moment


@pytest.mark.parametrize("zone", ZONES)
def test_each_local_time_of_a_year_means_the_instants_that_show_it(zone):
    instants = {}
    for step in range(-96, 366 * 48):
        moment = datetime(2017, 1, 1, tzinfo=UTC) + step * timedelta(minutes=30)
        shown = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        instants.setdefault(shown, []).append(moment)
    clock = (datetime(2017, 1, 1) + step * timedelta(minutes=30) for step in range(364 * 48))
    odd = [local for local in clock if len(instants.get(local, ())) != 1]
    assert len(odd) in (2, 4)
    for local in (one + timedelta(hours=hours) for one in odd for hours in (-1, 0, 1)):
        for rule, at in (("earlier", 0), ("later", -1)):
            if local in instants:
                assert read_time(str(local), zone, repeated_time=rule) == instants[local][at]
            else:
                with pytest.raises(ValueError, match="does not exist"):
                    read_time(str(local), zone, repeated_time=rule)


NAMES = st.sampled_from(
    ["tumour marker", "Galaxy", "Ærøskøbing", "Волгоград", "कमल नगर", "ヨコハマシ"]
)
SYMBOLS = st.characters(categories=["Sm", "Sc", "So"], max_codepoint=0x2BFF)
NUMERALS = st.characters(categories=["Nd", "Nl", "No"]) | st.sampled_from("一二三四五")
MEANINGS = (
    SYMBOLS
    | NUMERALS
    | st.sampled_from(["", "<=", ">=", "%", "-5", "5", "1.5", "15", "1-5", ".5", "5 mg", "5 kg"])
)
PLACES = st.sampled_from(["{0} {1}", "{1} {0}", "{0}{1}", "{0} ({1})", "{0}, {1}", "{0} {1} {0}"])


@seeded
@given(NAMES, PLACES, MEANINGS, MEANINGS, st.booleans())
def test_texts_that_differ_in_a_symbol_or_numeral_are_never_merged(name, place, a, b, mistyped):
    assume(fold(a) != fold(b))
    listed = place.format(name, a) if a else name
    text = place.format(name[:2] + name[1:] if mistyped else name, b)
    reference = Reference([(listed, None)], {})
    assert reference.match(text) is None
    assert Speller(reference).resolve(text, "") is None


@seeded
@given(PLACES, MEANINGS)
def test_letters_are_still_mended_beside_a_symbol_or_numeral(place, meaning):
    listed = place.format("tumour marker", meaning)
    found = Speller(Reference([(listed, None)], {})).resolve(listed.replace("our", "uor", 1), "")
    assert found == (listed.strip(), 1)


def test_whitespace_is_all_of_unicodes():
    spaces = {chr(code) for code in range(sys.maxunicode) if chr(code).isspace()}
    assert set(WHITESPACE) == spaces - set("\x1c\x1d\x1e\x1f")  # Those are spaces to Python alone.


@seeded
@given(st.text("abcXYZ019+", min_size=1), st.sampled_from(WHITESPACE), st.randoms())
def test_a_value_matches_in_any_width_case_and_spacing(value, space, chance):
    written = "".join(chance.choice([c, c.swapcase(), chr(ord(c) + 0xFEE0)]) for c in value)
    assert Reference([(f"{value} x", None)], {}).match(f"{space}{written}{space}x") == f"{value} x"
