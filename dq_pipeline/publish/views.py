"""Named queries over the published table."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationInfo, field_validator, model_validator
from sqlglot import exp

from dq_pipeline.config.errors import DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.settings import Settings
from dq_pipeline.publish.record import JudgedBuild, published_name
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.base import WarehouseError, WarehouseUnavailable
from dq_pipeline.warehouse.sql import Relation, Sql, identifier


class View(Settings):
    query: str
    """A query, in which `this` is the published table. It may stand in place of this section."""
    description: str | None = None
    """Shown in Dagster."""

    @model_validator(mode="before")
    @classmethod
    def _query_alone(cls, given: Any) -> Any:
        return {"query": given} if isinstance(given, str) else given

    @field_validator("query")
    @classmethod
    def _reads_only(cls, text: str, info: ValidationInfo) -> str:
        user_sql.query(text, (info.context or {}).get("dialect", "duckdb"))
        return text

    def tables(self, dialect: str) -> list[str]:
        names = user_sql.table_names(user_sql.query(self.query, dialect))
        return list(dict.fromkeys(name.lower() for name in names))


def create_view(store: Store, name: str, view: View, dialect: str) -> Relation:
    JudgedBuild.required(store)
    tree = user_sql.query(view.query, dialect)
    for node, written in user_sql.tables_in(tree):
        table = store.find_table(published_name(store) if written.lower() == "this" else written)
        table.set("alias", node.args.get("alias") or exp.TableAlias(this=identifier(node.name)))
        node.replace(table)
    try:
        if not _is_current(store, name, tree):
            store.create_view(name, tree)
            store.state.remember(**{f"view {name}": _definition(store, name, tree)})
    except WarehouseUnavailable:
        raise
    except WarehouseError as error:
        raise DqError(f"View {name} cannot be created: {error}") from None
    return store.warehouse.relation(store.table(name))


def _is_current(store: Store, name: str, query: Sql) -> bool:
    """Replacing a view waits for its readers on PostgreSQL, and drops its policies on Snowflake."""
    is_there = store.has(name) and name in store.views
    return is_there and store.state.recall(f"view {name}") == _definition(store, name, query)


def _definition(store: Store, name: str, query: Sql) -> str:
    """A view with `*` keeps the columns that its tables had when it was created."""
    warehouse = store.warehouse
    read = [
        warehouse.columns(exp.Table(this=t.this, db=t.args["db"], catalog=t.args.get("catalog")))
        for t in list(query.copy().find_all(exp.Table))
        if t.db
    ]
    return fingerprint(warehouse.render(query), read)


def drop_removed_views(store: Store, views: Mapping[str, View]) -> None:
    """Otherwise a view would go on answering with a query that the pipeline no longer has."""
    for name in store.views:
        if name not in views:
            store.drop_view(name)
