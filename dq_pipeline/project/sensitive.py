"""Which of a pipeline's columns are sensitive, and the settings that would expose them."""

from collections.abc import Iterator, Mapping

from dq_pipeline.clean.settings import RepairRules, ValueList
from dq_pipeline.config.names import find_name


def with_derived(
    columns: Mapping[str, RepairRules], marked: Mapping[str, bool | None], dialect: str
) -> list[str]:
    """Lists the columns marked `sensitive`, and the unmarked ones that are made from them."""
    found = [name for name in columns if marked[name]]
    unmarked = [name for name in columns if marked[name] is None] if found else []
    while derived := [
        name
        for name in unmarked
        if name not in found
        and any(find_name(n, found) for n in _made_from(columns[name], dialect))
    ]:
        found += derived
    return found


def _made_from(rules: RepairRules, dialect: str) -> Iterator[str]:
    yield from (name for place, name in rules.names_read(dialect) if place in rules.expressions)
    if fill := rules.fill:
        yield from filter(None, [fill.copied_from])
        yield from fill.sources if fill.extract else ()


def seen_in_repair(name: str, rules: RepairRules, dialect: str) -> list[str]:
    """The columns that a reviewer has to see to settle a cell of this one."""
    within = rules.values.within if isinstance(rules.values, ValueList) else ()
    return [name, *within, *(one for _, one in rules.names_read(dialect))]


def seen_by_models(name: str, rules: RepairRules) -> list[str]:
    """The columns whose cells a model is shown when it repairs this one."""
    fill = rules.fill
    read = (fill.sources or [*filter(None, [fill.copied_from])]) if fill else []
    return [name, *read] if read or rules.standardize else []
