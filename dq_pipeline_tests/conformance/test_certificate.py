import pytest

from dq_pipeline_tests import scripted_models  # noqa: F401
from dq_pipeline_tests.audit.test_grading import label, later_rows, open_items

pytestmark = pytest.mark.slow


def test_an_audit_is_drawn_certifies_and_follows_later_rows(bench):
    rules = "{values: [red, blue], fill: {from: note, min_precision: 60%, audit_size: 40}}"
    bench.pipeline(f"columns: {{colour: {rules}}}")
    bench.target(filler={"type": "scripted"}, judge={"type": "scripted", "model": "judge"})
    later_rows(bench, "a", 90, "0.9")
    bench.run()
    label(bench, items := open_items(bench))
    later_rows(bench, "b", 4, "0.9")
    bench.run()
    filled = bench.sql("SELECT COUNT(*) FROM judged_t WHERE colour_source = 'ai_fill'")
    assert filled == [(94 - len(items),)]
    assert [item.input_text[:5] for item in open_items(bench)] == ["red b"] * 2
