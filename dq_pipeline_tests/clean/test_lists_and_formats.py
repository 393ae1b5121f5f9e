from datetime import datetime

import pytest

from dq_pipeline.config.errors import ConfigError

COUNTRIES = {
    **dict.fromkeys(["USA", "U.S.", "usa", "United States of America", "Unitd States"], "US"),
    **dict.fromkeys(["UK", "u.k.", "Scotland", "Vereinigtes Königreich"], "GB"),
    "the Netherlands": "NL",
    "Czech Republic": "CZ",
    "South Korea": "KR",
    "Deutschland": "DE",
    "St. Lucia": "LC",
    "Bosnia & Herzegovina": "BA",
    "Niger": "NE",
    "Georgia": "GE",
}
UNCLEAR = ["Congo", "Korea", "Africa", "Canada and Mexico", "Canada, USA", "Georgia, USA", "no"]
UNCLEAR += ["Virgin Islands", "NA", "New Mexico", "Indiana", "Lebanon, NH", "Kongo"]


def countries(bench, form):
    rules = f"columns: {{land: {{values: {{list: countries, as: {form}}}, standardize: true}}}}"
    bench.pipeline(rules, "land\n" + "".join(f'"{text}"\n' for text in (*COUNTRIES, *UNCLEAR)))
    bench.run()
    return [land for (land,) in bench.published("land")]


def test_countries_resolve_by_any_clear_name(bench):
    assert countries(bench, "alpha_2")[: len(COUNTRIES)] == list(COUNTRIES.values())


@pytest.mark.parametrize("form", ["name", "alpha_3"])
def test_an_unclear_country_goes_to_review(bench, form):
    assert countries(bench, form)[len(COUNTRIES) :] == UNCLEAR
    assert {text for (text,) in bench.sql("SELECT input_text FROM review_queue")} == set(UNCLEAR)


def test_currencies_and_languages(bench):
    rules = "{a: {values: {list: currencies, as: alpha_3}}, b: {values: {list: languages}}}"
    bench.pipeline(f"columns: {rules}", "a,b\nEuro,Deutsch\nUS Dollar,FR\n")
    bench.run()
    assert bench.published("a, b") == [("EUR", "German"), ("USD", "French")]


def test_a_list_of_formats_reads_each_and_must_not_read_one_text_in_two_ways(bench):
    rules = 'columns: {{at: {{type: timestamp, format: ["%m/%d/%Y %H:%M", "{}"]}}}}'
    bench.pipeline(rules.format("%d.%m.%y"), "at\n3/4/2020 5:06\n03.04.20\n")
    bench.run()
    assert bench.published('"at"') == [(datetime(2020, 3, 4, 5, 6),), (datetime(2020, 4, 3),)]
    bench.pipeline(rules.format("%d/%m/%Y %H:%M"))
    with pytest.raises(ConfigError, match="in two ways"):
        bench.run()


@pytest.mark.parametrize(("known", "blank", "filled"), [(2, 300, 0), (2, 4, 4), (20, 300, 300)])
def test_a_few_cells_do_not_speak_for_many_blanks(bench, known, blank, filled):
    cells = ["Tower,9"] * known + ["Tower,"] * blank
    bench.pipeline("columns: {suite: {repair: {by: house}}}", "\n".join(["house,suite", *cells]))
    bench.run()
    assert bench.sql("SELECT COUNT(suite) FROM judged_t") == [(known + filled,)]
