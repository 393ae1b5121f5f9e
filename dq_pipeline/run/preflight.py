"""Finding the mistakes in a pipeline's repairs before anything is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dq_pipeline.clean.arrival import Arrival
from dq_pipeline.clean.layout import ORIGIN
from dq_pipeline.clean.repairs.compute import Expression
from dq_pipeline.clean.repairs.lookup import LookupTable
from dq_pipeline.clean.settings import AVERAGES, LOADED_AT, PARTITION
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.project.pipeline import Pipeline
from dq_pipeline.sources.base import Source
from dq_pipeline.warehouse.base import WarehouseUnavailable
from dq_pipeline.warehouse.sql import (
    NUMBERS,
    ColumnType,
    Relation,
    cast,
    column,
    constant_rows,
    select,
)

_FILE_AND_LINE = ("_file", "_line")
_NEEDS = {
    **dict.fromkeys(_FILE_AND_LINE, ""),
    LOADED_AT: ", in a pipeline that loads files",
    PARTITION: ", in a pipeline with `partitions`",
}


def refuse_lost_digits(pipeline: Pipeline, source: Source) -> None:
    """dq's times end at microseconds, so `dedupe` would take rows for copies that are not."""
    if not (dedupe := pipeline.dedupe):
        return
    for name in (name for origin in source.origins for name in origin.finer_times()):
        is_compared = not dedupe.latest or find_name(name, [*pipeline.key, dedupe.latest])
        if is_compared and not find_name(name, dedupe.ignore):
            problem = (
                f"'{name}' has times that differ by less than a microsecond, which `dedupe` cannot "
                "tell apart. Read a view that casts it to text."
            )
            raise DqError(str(YamlFile(pipeline.path).error(problem, "dedupe")))


def try_repairs(pipeline: Pipeline, source: Source, lookups: Sequence[LookupTable]) -> None:
    repaired = {
        name: rules
        for name, rules in pipeline.columns.items()
        if rules.expressions
        or rules.repair
        or rules.lookups
        or (rules.fill and (rules.fill.by or rules.fill.where))
    }
    wanted = [
        name_read
        for rules in repaired.values()
        for _, name_read in rules.names_read(pipeline.dialect)
    ]
    arrival = Arrival(source, pipeline.timezone)
    wanted = [name for name in wanted if not find_name(name, [*ORIGIN, *arrival.columns])]
    if not repaired or not (rows := _empty_clean_table(pipeline, source, wanted)):
        return
    for name, rules in repaired.items():
        for place, read in rules.names_read(pipeline.dialect):
            with _blaming(pipeline, name, *place):
                of_arrival = (
                    [*_FILE_AND_LINE, *arrival.columns] if place in rules.expressions else []
                )
                if find_name(read, of_arrival):
                    continue
                if not find_name(read, rows.columns) or find_name(read, ORIGIN):
                    if needs := _NEEDS.get(name_key(read)):
                        raise DqError(f"`{read}` is for `compute` and `fill.sql`{needs}.")
                    raise DqError(
                        f"the source has no column '{read}'. {nearest(read, rows.columns)}"
                    )
        for place, written in rules.expressions.items():
            is_typed = rules.type is not None
            with _blaming(pipeline, name, *place):
                expression = Expression(
                    name, written, pipeline.dialect, pipeline.timezone, is_typed, arrival
                )
                expression.value(source.store.warehouse, rows)
        fill = rules.fill
        if fill and fill.by and fill.default in AVERAGES and rows.columns[name] not in NUMBERS:
            with _blaming(pipeline, name, "fill", "default"):
                raise DqError(f"a {fill.default} needs a column of numbers. Give it a `type`.")
    for lookup in lookups:
        rules = pipeline.columns[lookup.column]
        is_fill = rules.fill and rules.fill.lookup == lookup.settings
        # Another pipeline's table may be built later in this run.
        if (lookup.settings.table or "").lower() not in source.store.neighbours:
            with _blaming(
                pipeline, lookup.column, *(("fill", "lookup") if is_fill else ("repair",))
            ):
                lookup.try_out(rows.columns, pipeline.columns)


@contextmanager
def _blaming(pipeline: Pipeline, *place: str) -> Iterator[None]:
    """Report an error at this place under `columns` in the pipeline file."""
    try:
        yield
    except WarehouseUnavailable:
        raise
    except DqError as error:
        raise YamlFile(pipeline.path).error(str(error), "columns", *place) from None


def _empty_clean_table(pipeline: Pipeline, source: Source, wanted: list[str]) -> Relation | None:
    """Return a stand-in with the clean table's columns, or None if no file names them yet."""
    unlisted = [name for name in wanted if not find_name(name, pipeline.columns)]
    given, live_rows = source.preview(unlisted)
    if unlisted and not given:
        return None
    columns: dict[str, ColumnType] = {
        name: kind for name, kind in given.items() if not find_name(name, pipeline.columns)
    }
    for name, rules in pipeline.columns.items():
        headers = filter(None, (find_name(header, given) for header in (name, *rules.also_named)))
        stored: ColumnType = next((given[header] for header in headers), "text")
        columns[name] = "text" if rules.standardize else rules.type or stored
    columns |= ORIGIN
    known = {name: kind for name, kind in columns.items() if kind != "other"}
    if live_rows is None:
        return Relation(pipeline.name, constant_rows(known, []), columns)
    own = {name: column(name) for name in given if name not in ORIGIN}
    origin = {name: cast(None, kind) for name, kind in ORIGIN.items()}
    return Relation(pipeline.name, select(own | origin, live_rows), columns)
