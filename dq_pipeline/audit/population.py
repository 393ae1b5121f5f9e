"""What an audit draws from, as SQL: judged texts, or the cells that a rule changed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dq_pipeline.audit.certificate import ample_labels
from dq_pipeline.audit.draws import (
    DRAWS,
    Audit,
    Draw,
    Subject,
    audit_labels,
    ladder,
    locate_cells,
    stored_audits,
)
from dq_pipeline.audit.forecast import Pool
from dq_pipeline.audit.resemblance import SAMPLE, Judged
from dq_pipeline.clean.cells import CHANGES, CLEAN_CHANGES
from dq_pipeline.clean.decisions import CELL, DECISIONS
from dq_pipeline.clean.mends import ROW_NAME, given_name
from dq_pipeline.clean.open_cells import RepairTarget
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.libraries import np
from dq_pipeline.models.proposals import Proposal
from dq_pipeline.state.ledger import Ledger
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.base import Patch, Warehouse
from dq_pipeline.warehouse.sql import Relation, Sql, bucket, column, has_key_in, is_in, select, sql

_MOST_GROWTH = 10
_TEXT_KEY = ("kind", "input_text", "within_value")
# The warehouse sorts every text with these fields, so the long ones that no draw keeps stay out.
_DRAWN_FIELDS = (
    "column_name",
    *_TEXT_KEY,
    "row_count",
    "attempt",
    "model",
    "prompt_hash",
    "verdict",
    "value",
    "judge_score",
)


class AuditedText(NamedTuple):
    """A text that an audit may draw. `place` numbers the texts by band, then by `row_count`."""

    audit_id: str
    place: int
    band: int
    column_name: str
    kind: str
    input_text: str
    within_value: str
    row_count: int
    value: str
    model: str
    judge_score: float

    @property
    def subject(self) -> Subject:
        return self.column_name, self.kind, self.input_text, self.within_value

    def drawn(self, number: int, round_number: int, clock: float) -> Draw:
        proposal = self.row_count, self.value, self.model, self.judge_score
        return Draw(self.audit_id, number, *self.subject, *proposal, True, round_number, clock)


AUDITED = Ledger("dq_audited_texts", AuditedText, DRAWS.user_text)


def later_id(audit: Audit) -> str:
    """The id under which the texts are stored to which an audit's certificate has carried over."""
    return f"{audit.audit_id} later"


def stored_texts(store: Store, ids: Iterable[str]) -> exp.Select:
    return store.query(AUDITED).where(is_in(column("audit_id"), sorted(ids)))


def among(proposals: Sql, texts: Sql, *, are: bool = True) -> Sql:
    """The judged texts that are among `texts`, with the same value, or those that are not."""
    same = [*_TEXT_KEY, "value"]
    is_listed = has_key_in(same, "t", texts)
    return sql(
        "SELECT * FROM $judged AS t WHERE $chosen",
        judged=judged_texts(proposals),
        chosen=is_listed if are else is_listed.not_(),
    )


def sample_of(store: Store, texts: Sql, score: Sql) -> list[Judged]:
    chosen = "SELECT input_text, COALESCE($score, 0) FROM $texts AS t ORDER BY $order LIMIT $most"
    query = sql(chosen, score=score, texts=texts, order=sql("dq_md5(input_text)"), most=SAMPLE)
    return [Judged(*row) for row in store.warehouse.rows(query)]


def store_texts(store: Store, audit: Audit, judged: Sql, under: str | None = None) -> None:
    rows = in_bands(audit, judged, under or audit.audit_id)
    store.patch(AUDITED.name, Patch(AUDITED.columns, rows))


def forget_texts(store: Store, name: str, kept: Iterable[str]) -> None:
    """Delete a column's stored texts, but for those under these ids."""
    others = is_in(column("audit_id"), sorted(kept)).not_()
    store.delete(AUDITED.name, sql("column_name = $name AND $others", name=name, others=others))


@dataclass
class Population:
    """A query of the texts that an audit may draw, with the columns of `AuditedText`."""

    store: Store
    rows: Sql | None

    @classmethod
    def frozen(cls, store: Store, audit: Audit) -> "Population":
        return cls(
            store, stored_texts(store, [audit.audit_id]) if store.has(AUDITED.name) else None
        )

    def places_of(self, draws: Sequence[Draw]) -> list[int]:
        subjects, texts = {draw.subject for draw in draws}, {draw.input_text for draw in draws}
        found = self._where(is_in(column("input_text"), sorted(texts))) if draws else []
        return [text.place for text in found if text.subject in subjects]

    @cached_property
    def pool(self) -> Pool:
        """The texts, counted in the order of their places."""
        counted = "SELECT band, row_count, COUNT(*) FROM $rows AS r GROUP BY 1, 2 ORDER BY 1, 2"
        found = [] if self.rows is None else self.store.warehouse.rows(sql(counted, rows=self.rows))
        bands, cells, texts = np.array(found, np.int64).reshape(-1, 3).T
        return Pool(bands, cells.astype(float), texts)

    @cached_property
    def ever_decided(self) -> list[AuditedText]:
        if self.rows is None or not self.store.count(DECISIONS.name):
            return []
        return self._where(has_key_in(_TEXT_KEY, "t", self.store.table(DECISIONS.name)))

    def at(self, places: Sequence[int]) -> list[AuditedText]:
        found = {text.place: text for text in self._where(is_in(column("place"), sorted(places)))}
        return [found[place] for place in places]

    def _where(self, condition: Sql) -> list[AuditedText]:
        assert self.rows is not None
        query = select({name: column(name) for name in AUDITED.columns}, self.rows)
        return [AuditedText(*row) for row in self.store.warehouse.rows(query.where(condition))]


def judged_texts(proposals: Sql) -> Sql:
    """Pick each text's proposal as `candidate` does. `score` is NULL unless the judges accepted."""
    return sql(
        """SELECT *, CASE WHEN verdict IN ('accepted', 'uncertified') THEN judge_score END AS score
        FROM (SELECT * FROM $proposals AS p QUALIFY ROW_NUMBER() OVER (
          PARTITION BY kind, input_text, within_value ORDER BY
            CASE WHEN verdict IN ('accepted', 'uncertified') THEN 0
              WHEN value <> '' THEN 1 ELSE 2 END,
            COALESCE(judge_score, 0) DESC, attempt) = 1
        ) AS c WHERE judge_score IS NOT NULL""",
        proposals=proposals,
    )


def in_bands(audit: Audit, judged: Sql, audit_id: str) -> Sql:
    starts = [*(rung.threshold for rung in audit.rungs), None]
    band = bucket(sql("COALESCE(score, -1)"), dict(reversed(list(enumerate(starts)))))
    return sql(
        """SELECT $audit AS audit_id,
          ROW_NUMBER() OVER (ORDER BY band, row_count, kind, input_text, within_value) - 1 AS place,
          band, column_name, kind, input_text, within_value, row_count, value, model, judge_score
        FROM (SELECT *, $band AS band FROM $judged AS j) AS b""",
        audit=audit_id,
        band=band,
        judged=judged,
    )


def draw_survey(
    warehouse: Warehouse, texts: Sql, audit: Audit, size: int, goal: float | None
) -> Audit:
    """Draw `size` cells, or more if the judge accepts too few of them to test the `goal`."""
    judged = sql(
        """SELECT *,
          ROW_NUMBER() OVER (ORDER BY kind, row_count DESC, input_text, within_value) AS place
        FROM $judged AS c""",
        judged=texts,
    )
    counted = """SELECT kind, row_count, score, COUNT(*) AS texts
        FROM $texts AS j GROUP BY 1, 2, 3 ORDER BY 1, 2 DESC"""
    accepted: Counter[float] = Counter()
    runs: Counter[tuple[int, int]] = Counter()
    starts: dict[tuple[str, int], int] = {}
    place = 1
    for kind, weight, score, number in warehouse.rows(sql(counted, texts=texts)):
        runs[starts.setdefault((kind, weight), place), weight] += weight * number
        place += number
        if score is not None:
            accepted[score] += weight * number
    if not (cells := runs.total()):
        return audit
    if (rungs := ladder(accepted, cells)) and goal:
        enough = int(np.ceil(ample_labels(goal) / rungs[-1].share))
        size = min(max(size, enough), _MOST_GROWTH * size)
    located = locate_cells(runs.items(), cells, size, seed=audit.models)
    places = [start + cell // weight for (start, weight), cell in located]
    wanted = {name: column(name) for name in ("place", *_DRAWN_FIELDS)}
    rows = warehouse.rows(select(wanted, judged).where(is_in(column("place"), sorted({*places}))))
    by_place = {
        place: Proposal(**dict(zip(_DRAWN_FIELDS, fields, strict=True))) for place, *fields in rows
    }
    audit_id = fingerprint(
        audit.models, cells, rungs, [_drawn("", 0, by_place[at]) for at in places]
    )
    draws = [_drawn(audit_id, at, by_place[place]) for at, place in enumerate(places, start=1)]
    return audit._replace(judged_cells=cells, rungs=rungs, draws=draws)


def _drawn(audit_id: str, number: int, proposal: Proposal) -> Draw:
    assert proposal.value is not None and proposal.judge_score is not None
    subject = proposal.column_name, proposal.kind, proposal.input_text, proposal.within_value
    proposed = proposal.value, proposal.model, proposal.judge_score, proposal.judges_accept
    return Draw(audit_id, number, *subject, proposal.row_count, *proposed)


_SIZE = 100


class Changed(NamedTuple):
    """How many cells of a column one source changed, and the audit of those changes."""

    column: str
    source: str
    cells: int
    audit: Audit


def audit_changes(
    store: Store, columns: Sequence[RepairTarget], given: Relation
) -> Iterator[Changed]:
    """As for fills, a sample is drawn again on each run until someone labels an item."""
    log = store.relation(CLEAN_CHANGES, CHANGES.columns)
    log = log.where(sql("source IN ('dependency', 'lookup') AND after IS NOT NULL"))
    counted = "SELECT column_name, source, COUNT(*) FROM $log AS c GROUP BY 1, 2"
    cells = {(name, by): n for name, by, n in store.warehouse.rows(sql(counted, log=log.source))}
    stored, labels = stored_audits(store), audit_labels(store)
    for target in columns:
        for source in ("dependency", "lookup"):
            number = cells.get((target.name, source), 0)
            rules = fingerprint(target.name, source, target.rules.repair, target.rules.lookups)
            audit = stored.get(rules)
            if not audit or audit.needs_redrawing(labels, number):
                if not number:
                    continue
                of_source = sql("column_name = $name AND source = $by", name=target.name, by=source)
                drawn = _sample(log.where(of_source).source, given, target.name, rules)
                audit = _audit(rules, number, target.name, source, store.warehouse.rows(drawn))
            yield Changed(target.name, source, number, audit)


def _sample(changes: Sql, given: Relation, name: str, seed: str) -> Sql:
    return sql(
        """SELECT $row_name AS row_name, COALESCE($text, '') AS given, c.after
        FROM (SELECT * FROM $changes AS a ORDER BY dq_md5(row_id || $seed) LIMIT $size) AS c
        JOIN $rows AS r ON r._row = c.row_id ORDER BY dq_md5(c.row_id || $seed)""",
        row_name=column(ROW_NAME, "r"),
        text=column(given_name(name), "r"),
        rows=given.only(["_row", ROW_NAME, given_name(name)]).source,
        changes=changes,
        seed=seed,
        size=_SIZE,
    )


def _audit(rules: str, cells: int, name: str, source: str, drawn: Sequence[Sequence[str]]) -> Audit:
    audit_id = fingerprint(rules, cells, drawn)
    draws = [
        Draw(audit_id, number, name, CELL, row, given, 1, after, source, 1.0, True)
        for number, (row, given, after) in enumerate(drawn, start=1)
    ]
    return Audit(rules, cells, cells, (), draws)
