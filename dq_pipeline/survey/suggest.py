"""Pipeline files to start from, which pass on the rows that they were made from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from dq_pipeline.checks.scope import Context
from dq_pipeline.clean.decisions import PLACEHOLDER
from dq_pipeline.config.names import find_name, slug
from dq_pipeline.models.base import Failure, ModelUnavailable, prompt_template
from dq_pipeline.models.chat import ChatModel, Request, as_data, object_schema
from dq_pipeline.placeholders.census import ScanFinding
from dq_pipeline.project.pipeline import is_reserved
from dq_pipeline.project.project import Project
from dq_pipeline.project.target import Target
from dq_pipeline.state.ledger import utc_now
from dq_pipeline.survey.column_rules import draft_column, drop_what_moves
from dq_pipeline.survey.draft import CandidateCheck, Draft, DraftColumn, YamlEntry, try_checks
from dq_pipeline.survey.feeds import former_headers, partitions, under_latest_headers
from dq_pipeline.survey.profile import ColumnProfile, profile_columns, typed_rows
from dq_pipeline.survey.scan import scan_source, without_placeholders
from dq_pipeline.survey.source import OpenSource
from dq_pipeline.survey.table_rules import (
    Key,
    add_dependencies,
    add_references,
    date_orders,
    find_key,
    is_named_as_id,
)
from dq_pipeline.warehouse import user_sql
from dq_pipeline.warehouse.sql import Relation, column, select

MAX_PROPOSALS = 10
MAX_COLUMNS = 100
VALUES_SHOWN = 5
_TEXT = {"type": "string"}
_REPLY = object_schema(
    checks={"type": "array", "items": object_schema(name=_TEXT, condition=_TEXT, reason=_TEXT)}
)


def add_proposals(draft: Draft, target: Target, context: Context, rows: Relation) -> None:
    """Ask the target's chat model, if it has one, and add the checks that every row passes."""
    settings = target.chat_model
    if settings is None or not rows.columns:
        return
    try:
        with target.warehouse.open({}) as warehouse:
            model = settings.open(warehouse, target.warehouse.schema_for(None))
            assert isinstance(model, ChatModel)
            [(_, reply)] = model.complete([_request(draft, rows)])
    except ModelUnavailable as error:
        reply = Failure(str(error))
    if isinstance(reply, Failure):
        draft.notes.append(f"No proposals from {settings.label}: {reply.cause}")
        return
    proposed = json.loads(reply.json)["checks"]
    entries = {
        name: YamlEntry(
            "holds", {"name": name, "condition": proposal["condition"]}, proposal["reason"][:200]
        )
        for proposal in proposed[:MAX_PROPOSALS]
        if _is_about_a_row(proposal["condition"]) and (name := _name(proposal["name"]))
    }
    findings = try_checks(
        context, rows, [CandidateCheck(None, entry) for entry in entries.values()]
    )
    kept = [
        entry._replace(
            evidence=f"true in all {finding.rows:,} rows. From {settings.label}: {entry.evidence}"
        )
        for entry, finding in zip(entries.values(), findings, strict=True)
        if finding.status == "pass"
    ]
    draft.checks += kept
    draft.notes.append(
        f"{settings.label} proposed {len(proposed)} checks; {len(kept)} ran, passed and are shown."
    )


def _request(draft: Draft, rows: Relation) -> Request:
    described = [
        drafted.profile.as_json()
        | {"column": drafted.name, "top": drafted.profile.top[:VALUES_SHOWN]}
        for drafted in draft.columns
        if drafted.name in rows.columns
    ]
    columns = json.loads(json.dumps(described[:MAX_COLUMNS], default=str))
    instructions = prompt_template("chat_suggest").substitute(limit=MAX_PROPOSALS)
    messages = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": as_data({"columns": columns})},
    ]
    return Request(messages, _REPLY)


def _is_about_a_row(condition: str) -> bool:
    """A model's SQL may name this table's columns and standard functions, and nothing else."""
    try:
        tree = user_sql.expression(condition, "duckdb")
    except ValueError:
        return False
    return bool(tree.find(exp.Column)) and not tree.find(exp.Query, exp.Table, exp.Anonymous)


def _name(proposed: str) -> str | None:
    """No default check name ends in `_holds`, so this name cannot clash with one."""
    return f"{slug(proposed)[:60]}_holds" if slug(proposed) else None


MAX_NAME_LENGTH, _ENOUGH_TO_HALVE = 80, 20


def suggest_pipelines(
    sources: Sequence[OpenSource], project: Project | None, *, ask_model: bool
) -> dict[str, str]:
    """Each file's text, by its pipeline's name."""
    taken, drafts = {name.lower() for name in (project.pipelines if project else ())}, []
    for source in sources:
        drafts.append(draft := _draft(source, _pipeline_name(source, taken)))
        taken.add(draft.name.lower())
        is_sensitive = source.pipeline and source.pipeline.sensitive
        if project and ask_model and draft.columns[0].profile.rows and not is_sensitive:
            add_proposals(draft, project.target, Context(source.store, utc_now()), draft.rows)
    add_references(sources[0].store.warehouse, drafts)
    return {draft.name: draft.as_yaml() for draft in drafts}


def _draft(source: OpenSource, name: str) -> Draft:
    former = former_headers(list(source.headers.values()))
    source = under_latest_headers(source, former)
    findings = scan_source(replace(source, pipeline=None))
    # `missing` would copy a table that can be checked in place.
    sure = [
        finding
        for finding in findings
        if finding.verdict == PLACEHOLDER and "files" in source.settings
    ]
    source = without_placeholders(source, sure)
    profiles = profile_columns(source.store, source.rows)
    count = profiles[0].rows
    names = _column_names(profiles)
    columns = [draft_column(source, *pair) for pair in zip(names, profiles, strict=True)]
    notes = [f"Suggested from {count:,} rows of {source.rows.label}. Check that it fits the rest."]
    if source.unparsed:
        notes.append(f"{source.unparsed:,} more lines do not fit the header, and are quarantined.")
    settings = [
        YamlEntry("name", name),
        *_schema(source, name),
        YamlEntry("source", source.settings),
        *filter(None, [partitions(list(source.headers))]),
    ]
    context, rows = (
        Context(source.store, utc_now()),
        _as_cleaned(source, [c for c in columns if not c.respelt]),
    )
    table = source.settings.get("table", f"judged_{name}")
    draft = Draft(name, table, rows, notes, settings, columns)
    for drafted in columns:
        _add_findings(drafted, [f for f in findings if f.column == drafted.profile.column], sure)
        if is_named_as_id(drafted.name):
            _drop_range(drafted)
        _add_headers(drafted, former)
    if source.earlier and count >= _ENOUGH_TO_HALVE:
        earlier = without_placeholders(replace(source, rows=source.earlier), sure)
        for drafted, then in zip(columns, profile_columns(source.store, earlier.rows), strict=True):
            drop_what_moves(drafted, draft_column(earlier, drafted.name, then))
    _keep_passing(context, rows, columns)
    if key := find_key(source.store.warehouse, rows, columns):
        _add_key(draft, key, count)
    if count and "files" in source.settings:
        _add_delivery_checks(draft, key)
    elif count:
        draft.checks.append(YamlEntry("row_count", {"fail": {"below": 1}}, f"{count:,} rows"))
    # `repair` would copy a table that can be checked in place.
    with_lists = _as_cleaned(source, [c for c in columns if c.has_own_list or not c.respelt])
    add_dependencies(context, with_lists, columns, may_repair="files" in source.settings)
    draft.checks += date_orders(context, rows, columns)
    return draft


def _add_headers(drafted: DraftColumn, former: Mapping[str, list[str]]) -> None:
    if own := former.get(find_name(drafted.profile.column, former) or ""):
        listed = [h for entry in drafted.settings if entry.key == "also_named" for h in entry.value]
        drafted.settings = [entry for entry in drafted.settings if entry.key != "also_named"]
        drafted.settings.insert(0, YamlEntry("also_named", [*listed, *own], "in earlier files"))


def _add_findings(draft: DraftColumn, findings: list[ScanFinding], sure: list[ScanFinding]) -> None:
    if missing := [finding for finding in findings if finding in sure]:
        markers = [
            text for entry in draft.settings if entry.key == "missing" for text in entry.value
        ]
        draft.settings = [entry for entry in draft.settings if entry.key != "missing"]
        texts, first = sorted({*markers, *(finding.value for finding in missing)}), missing[0]
        evidence = f"{first.value[:40]!r} is in {first.rows:,} rows. {first.reason}"
        draft.settings.append(YamlEntry("missing", texts, evidence))
    if doubtful := [repr(finding.value[:40]) for finding in findings if finding not in sure]:
        note = f"perhaps placeholders, as `dq scan` explains: {', '.join(doubtful[:5])}"
        draft.note = "; ".join(filter(None, [draft.note, note]))


def _pipeline_name(source: OpenSource, taken: set[str]) -> str:
    if source.pipeline:
        return source.name
    name = slug(source.name)[:MAX_NAME_LENGTH]
    if not name[:1].isalpha() or is_reserved(name):
        name = f"data_{name}"
    while name in taken:
        name += "_new"
    return name


def _schema(source: OpenSource, name: str) -> Iterator[YamlEntry]:
    if not source.pipeline:
        yield YamlEntry("schema", f"dq_{name}", "so that it can stand beside other pipelines")
    elif source.pipeline.schema_name:
        yield YamlEntry("schema", source.pipeline.schema_name)


def _column_names(profiles: Sequence[ColumnProfile]) -> Iterator[str]:
    """Checks are named after their column, so `a-b` and `a+b` cannot both keep their header."""
    spoken_for, taken = {slug(profile.column) for profile in profiles}, {""}
    for at, profile in enumerate(profiles, start=1):
        name = profile.column
        if slug(name) in taken or len(name) > MAX_NAME_LENGTH:
            name = f"{slug(name)[:MAX_NAME_LENGTH] or 'column'}_{at}"
            while name in spoken_for:
                name += "x"
        taken.add(slug(name))
        yield name


def _as_cleaned(source: OpenSource, plain: Sequence[DraftColumn]) -> Relation:
    if not plain:
        return replace(source.rows, columns={})
    typed = typed_rows(source.rows, [drafted.profile for drafted in plain])
    outputs = {drafted.name: column(drafted.profile.column) for drafted in plain}
    types = {drafted.name: drafted.profile.type for drafted in plain}
    return Relation(typed.label, select(outputs, typed.source), types)


def _keep_passing(context: Context, rows: Relation, columns: Sequence[DraftColumn]) -> None:
    """Drop the guessed checks that fail. Of several of one kind, keep the first that passes."""
    candidates = []
    for drafted in columns:
        if drafted.respelt:  # Python read all its distinct values, so no trial is needed.
            drafted.checks = [
                entry
                for entry in drafted.checks
                if entry.key != "not_future" or drafted.profile.max <= context.now
            ]
            continue
        # `accepted_values` lists every value seen, so it needs no trial.
        guesses = [entry for entry in drafted.checks if entry.key != "accepted_values"]
        candidates += [CandidateCheck(drafted, entry) for entry in guesses]
    findings = try_checks(context, rows, candidates)
    kept = set()
    for (owner, entry), finding in zip(candidates, findings, strict=True):
        assert owner
        if finding.status == "pass" and (owner.name, entry.key) not in kept:
            kept.add((owner.name, entry.key))
        else:
            owner.checks.remove(entry)


def _add_key(draft: Draft, key: Key, rows: int) -> None:
    draft.key, names = key.columns, [drafted.name for drafted in key.columns]
    evidence = f"{key.distinct:,} distinct in {rows:,} rows"
    if key.distinct < rows:
        evidence += "; add `unique` once the repeats are dealt with"
    elif len(names) > 1:
        draft.checks.append(YamlEntry("unique", {"columns": names}, evidence))
    else:
        key.columns[0].checks.append(YamlEntry("unique", {}, evidence))
        _drop_range(key.columns[0])
    draft.settings.append(YamlEntry("key", names, evidence))


def _add_delivery_checks(draft: Draft, key: Key | None) -> None:
    """In a long history, one bad file is a small share of the table."""
    advice = "each file by itself; with `block: true` one that fails is held"
    rows = {"per": "delivery", "fail": {"below": 1}}
    draft.checks.append(YamlEntry("row_count", rows, advice))
    for drafted in key.columns if key else ():
        if any(entry.key == "not_null" for entry in drafted.checks):
            options = {"name": f"{slug(drafted.name)}_in_each_delivery", "per": "delivery"}
            drafted.checks.append(YamlEntry("not_null", options, advice))


def _drop_range(drafted: DraftColumn) -> None:
    """An integer id gets no `range`, because the next id will be above every id so far."""
    if drafted.profile.type == "integer":
        drafted.checks = [entry for entry in drafted.checks if entry.key != "range"]
