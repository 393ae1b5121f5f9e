from dq_pipeline_tests import orders


def test_the_example_gives_its_known_answers_on_every_run(bench):
    bench.in_dagster = True
    bench.example("orders")
    first = bench.run().as_json()
    assert orders.fingerprint(bench) == orders.FINGERPRINT
    assert dict(bench.sql("SELECT city, COUNT(*) FROM orders GROUP BY 1")) == {
        "São Paulo": 484,
        "Campinas": 130,
        "Rio de Janeiro": 123,
        "Belo Horizonte": 85,
        "Santos": 67,
        None: 111,
    }
    corrected = bench.sql("SELECT city, city_source FROM judged_orders WHERE order_id = 42")
    assert corrected == [("Santos", "correction")]
    right, wrong = orders.right_and_wrong(orders.published_fills(bench))
    assert right >= 67
    assert wrong == 0

    checks = bench.checks()
    assert {name: one["status"] for name, one in checks.items() if one["status"] != "pass"} == {
        "city_accepted_values": "warn",
        "city_not_null_judged": "warn",
    }
    assert checks["city_accepted_values"]["value"] == 111
    assert checks["city_known_when_given"]["value"] == 0

    assert bench.run().as_json() == first | {"model_calls": 0, "new_rows": 0, "added": 0}
    assert orders.fingerprint(bench) == orders.FINGERPRINT
