from dq_pipeline_tests import scripted_models  # noqa: F401


def test_each_step_in_turn_with_its_label_and_its_change(bench):
    bench.write("towns.csv", "name,state\nSantos,SP\nCampinas,SP\nSalvador,BA\n")
    bench.pipeline(
        """
        columns:
          town:
            values: {file: towns.csv, column: name, within: {state: state}}
            standardize: true
            fill: {copy: other}
            checks: [accepted_values]
          size: {type: integer, fill: {default: most_common}}
        """,
        """
        id,town,state,other,size
        1,santos,SP,,2
        2,Campnas,SP,,2
        3,near Santos I think,SP,,1
        4,Salvador,SP,,
        5,,BA,Salvadro,
        """,
    )
    bench.target(filler={"type": "scripted"}, judge={"type": "scripted", "model": "judge"})
    assert bench.run().facts["in_review"] == 1
    assert bench.sql("SELECT town, town_source, size, size_source FROM judged_t ORDER BY id") == [
        ("Santos", "source", 2, "source"),
        ("Campinas", "matched", 2, "source"),
        ("Santos", "ai_mapped", 1, "source"),
        ("Salvador", "source", 2, "default"),
        ("Salvador", "copy", 2, "default"),
    ]
    changes = "SELECT source, before, after FROM changes WHERE column_name = 'town' ORDER BY 1"
    assert bench.sql(changes) == [
        ("ai_mapped", "near Santos I think", "Santos"),
        ("copy", None, "Salvador"),
        ("matched", "Campnas", "Campinas"),
        ("source", "santos", "Santos"),
    ]
    assert bench.checks()["town_accepted_values"]["failing_rows"] == 1


def test_a_column_without_values_is_learnt_from_its_known_rows(bench):
    rows = [f"{('212', '415')[at % 2]}-555-{at:04},{('NY', 'SF')[at % 2]}" for at in range(40)]
    csv = "\n".join(["phone,city", *rows, "212-555-0777,", "415-555-0888,"])
    bench.pipeline("columns: {city: {fill: {from: phone}}}", csv)
    bench.run()
    filled = bench.sql("SELECT city FROM judged_t WHERE city_source = 'ai_fill' ORDER BY phone")
    assert filled == [("NY",), ("SF",)]
