"""The review page. It reads and writes the review store, and never opens the warehouse."""

import hmac
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from dq_pipeline.clean.decisions import CELL, Decision
from dq_pipeline.clean.open_cells import LOOKUP, REPAIR
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.names import slug
from dq_pipeline.project.project import Project
from dq_pipeline.review.countdown import AUDITS, ColumnAudit
from dq_pipeline.review.items import (
    EMPTIED_KINDS,
    EXAMPLES,
    LEADING_COLUMNS,
    ROW,
    Item,
    Refused,
    ReviewColumn,
    Row,
    subject_id,
)
from dq_pipeline.review.rules import Conflict, in_words
from dq_pipeline.review.service import Cell, ReviewService, open_reviews
from dq_pipeline.review.store import Filter, StoredDecision

PASS_COOKIE, NAME_COOKIE = "dq_review_pass", "dq_review_name"
_SHORTEST_TOKEN = 16


@dataclass(frozen=True, repr=False)
class Access:
    host: str = "127.0.0.1"
    token: str = ""
    other_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.token and not _is_loopback(self.host):
            raise ConfigError(
                f"Other machines can reach '{self.host}', so the page needs a token. "
                "Set DQ_REVIEW_TOKEN, or pass --token."
            )
        if self.other_hosts and not self.token:
            raise ConfigError("--allow-host needs a token. Set DQ_REVIEW_TOKEN, or pass --token.")
        if self.token and len(self.token) < _SHORTEST_TOKEN:
            raise ConfigError(f"The token must have at least {_SHORTEST_TOKEN} characters.")

    def objection(self, request: Request) -> str | None:
        """Why the request is refused whoever sent it: a foreign host name or a foreign form."""
        host = request.headers.get("host", "").lower()
        if not self._answers_to(host):
            return "This page does not answer to that host name. See `dq review --help`."
        origins = (f"http://{host}", f"https://{host}")
        if request.method not in ("GET", "HEAD") and request.headers.get("origin") not in origins:
            return "Only this page's own forms may post to it."
        return None

    def admits(self, request: Request) -> bool:
        cookie = request.cookies.get(PASS_COOKIE, "")
        has_pass = hmac.compare_digest(cookie.encode(), self.entry_pass.encode())
        return not self.token or (has_pass and bool(self.entered_name(request)))

    def entered_name(self, request: Request) -> str:
        entered = request.cookies.get(NAME_COOKIE, "") if self.token else ""
        return unquote(entered).strip()[:100]

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self.token.encode())

    @property
    def entry_pass(self) -> str:
        return hmac.new(self.token.encode(), b"dq review", "sha256").hexdigest()

    def _answers_to(self, host: str) -> bool:
        """Unknown DNS names are refused, because another site could point one at this machine."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        named = name in map(str.lower, (self.host, *self.other_hosts))
        return named or _is_loopback(name) or bool(self.token and _address(name))


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


PAGE_SIZE = 25
TABS = {
    "queue": "Queue",
    "audit": "Audit",
    "quarantine": "Quarantine",
    "conflicts": "Conflicts",
    "decided": "Decided",
}


class PageState(NamedTuple):
    """The tab, filters and page number, as the URL holds them."""

    tab: str = ""
    pipeline: str = ""
    kind: str = ""
    q: str = ""
    page: int = 1

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "PageState":
        tab, page = query.get("tab", ""), query.get("page", "")[:9]
        return cls(
            tab if tab in TABS else "",
            query.get("pipeline", ""),
            query.get("kind", ""),
            query.get("q", "")[:200],
            max(1, int(page)) if page.isdecimal() else 1,
        )

    def url(self, path: str = "/", /, **changes: object) -> str:
        return f"{path}?{urlencode({k: v for k, v in (self._asdict() | changes).items() if v})}"


_SETTING = re.compile(r"`[\w.]+(: \w+)?`")
_WHY_ASKED = {
    "blank": "This cell is empty.",
    "spelling": "This is not one of the allowed values.",
    REPAIR: "Rows that should agree do not.",
    LOOKUP: "The reference table does not settle it.",
}


class Card(NamedTuple):
    """An item, with what the page needs to draw it."""

    item: Item
    column: ReviewColumn
    rows: list[tuple[Row, dict[str, Decision]]]
    """Each row, with the current decisions on its cells by column."""
    members: Sequence[Item] = ()
    """The spellings of its group on this page, if it stands for several."""

    @property
    def examples(self) -> list[tuple[Row, dict[str, Decision]]]:
        """Rows with different values come first, so that each side of a tie shows."""
        seen, name = Counter[str | None](), self.item.column_name

        def repeats(row: Row) -> int:
            seen[row.cells.get(name)] += 1
            return seen[row.cells.get(name)]

        return sorted(self.rows, key=lambda entry: repeats(entry[0]))[:EXAMPLES]

    @property
    def reason(self) -> str:
        """Why it is asked, without advice about settings, which is for the pipeline's owner."""
        sentences = re.split(r"(?<=\.) ", self.item.judge_reason or "")
        said = " ".join(sentence for sentence in sentences if not _SETTING.search(sentence))
        return f"{_WHY_ASKED.get(self.item.kind, '')} {said}".strip()

    @property
    def takes_any_value(self) -> bool:
        return self.item.kind == CELL or (self.item.kind == REPAIR and not self.column.is_listed)

    @property
    def can_be_emptied(self) -> bool:
        return self.item.kind in EMPTIED_KINDS

    @property
    def label(self) -> str:
        """The column that the text comes from, unless the text says so itself."""
        if self.item.kind == "blank":
            return self.column.sources[0] if len(self.column.sources) == 1 else ""
        return self.column.name if self.item.kind in ("spelling", "placeholder") else ""

    @property
    def answerable(self) -> list[str]:
        """The columns in which one row can be answered."""
        if not (self.item.takes_rows and self.rows) or self.item.kind == CELL:
            return []
        names = list(self.rows[0][0].cells)
        if self.item.kind != ROW:
            return [name for name in (self.column.name, self.column.within) if name in names]
        checks = (self.item.judge_reason or "").split(", ")

        def likeness(name: str) -> tuple[int, bool]:
            """`customer_id_not_null` is a check of `customer_id`, and not of `id` or `customer`."""
            is_named = any(check.startswith(f"{slug(name)}_") for check in checks)
            return is_named * len(name), any(f"_{slug(name)}_" in f"_{c}_" for c in checks)

        return sorted(names, key=likeness, reverse=True)


def listing(
    reviews: ReviewService, view: PageState, undone: StoredDecision | None = None
) -> dict[str, Any]:
    """The item of an `undone` decision is shown whatever its tab, to be answered again."""
    store, counts = reviews.store, reviews.store.counts()
    totals: Counter[str] = Counter()
    for tab, name, kind, count in counts:
        if view.pipeline in ("", name) and view.kind in ("", kind):
            totals[tab] += count
    progress = list(_progress(reviews, view))
    audit_first = totals["audit"] and any(audit.outcome.is_waiting for _, audit in progress)
    view = view._replace(tab=view.tab or ("audit" if audit_first else "queue"))
    chosen = Filter(view.pipeline, view.kind, view.q)
    total = 0 if view.q else totals[view.tab]  # Counting a search would take as long again.
    pages = None if view.q else max(1, -(-total // PAGE_SIZE))
    view = view._replace(page=min(view.page, pages or view.page))
    start = (view.page - 1) * PAGE_SIZE
    items = store.open_items(view.tab, chosen, start, PAGE_SIZE, total)
    disputed = store.conflicts(chosen)[start : start + PAGE_SIZE] if view.tab == "conflicts" else []
    decided = store.decided(chosen, start, PAGE_SIZE) if view.tab == "decided" else []
    is_full = len(items or disputed or decided) == PAGE_SIZE
    if (reopened := undone and _reopened(reviews, undone)) and reopened not in items:
        items.insert(0, reopened)
    return {
        "view": view,
        "tabs": TABS,
        "totals": totals,
        "pages": pages,
        "has_more": view.page < pages if pages else is_full,
        "pipelines": sorted({view.pipeline, *(name for _, name, _, _ in counts)} - {""}),
        "kinds": sorted({view.kind, *(kind for _, _, kind, _ in counts)} - {""}),
        "progress": progress,
        "cards": _cards(reviews, items) if view.q else _grouped(_cards(reviews, items), reopened),
        "reopened": reopened.item_id if reopened else "",
        "conflicts": [_conflict(reviews, entry) for entry in disputed],
        "decided": [(entry, _rows_of(reviews, entry)) for entry in decided],
    }


def _progress(reviews: ReviewService, view: PageState) -> Iterator[tuple[str, ColumnAudit]]:
    for pipeline, columns in reviews.store.parts(AUDITS).items():
        if view.pipeline in ("", pipeline):
            yield from ((pipeline, ColumnAudit.restored(stored)) for stored in columns)


def _reopened(reviews: ReviewService, undone: StoredDecision) -> Item | None:
    history = reviews.history_of(undone)
    items = [i for i in _items_of(reviews, undone) if not i.is_variant and history.leaves_open(i)]
    return max(items, key=lambda item: item.origin == undone.decision.origin, default=None)


def _items_of(reviews: ReviewService, entry: StoredDecision) -> list[Item]:
    return reviews.store.items_by("subject", [subject_id(entry.pipeline, entry.decision.subject)])


def _cards(reviews: ReviewService, items: Sequence[Item]) -> list[Card]:
    cards = [
        Card(
            item,
            reviews.store.column(item.pipeline, item.column_name),
            [(r, {}) for r in item.rows],
        )
        for item in items
    ]
    cells = [
        (subject_id(card.item.pipeline, row.subject(name)), name, answers)
        for card in cards
        for name in card.answerable
        for row, answers in card.rows
    ]
    histories = reviews.store.histories(subject for subject, *_ in cells)
    for subject, name, answers in cells:
        if current := histories[subject].current:
            answers[name] = current
    return cards


def _grouped(cards: Sequence[Card], alone: Item | None) -> list[Card]:
    def group(card: Card) -> str | None:
        return card.item.group if card.item.group_rows and card.item != alone else card.item.item_id

    merged = []
    for _, (first, *others) in groupby(cards, key=group):
        members = sorted((card.item for card in (first, *others)), key=lambda i: -i.row_count)
        merged.append(first._replace(members=members if others else ()))
    return merged


def _rows_of(reviews: ReviewService, entry: StoredDecision) -> Sequence[Row]:
    """The rows of its card. Of a decision on one cell, that row, or else the cell as it came."""
    decision = entry.decision
    if decision.kind != CELL:
        return max((item.rows for item in _items_of(reviews, entry)), key=len, default=())
    cards = reviews.store.items_by("subject", [entry.card]) if entry.card else []
    rows = (row for item in (*cards, *_items_of(reviews, entry)) for row in item.rows)
    as_it_came = Row(decision.input_text, {decision.column_name: decision.within_value or None})
    return [next((row for row in rows if row.name == decision.input_text), as_it_came)]


def _conflict(
    reviews: ReviewService, entry: StoredDecision
) -> tuple[StoredDecision, Decision | None, Sequence[Row]]:
    return entry, reviews.history_of(entry).current, _rows_of(reviews, entry)


Form = QueryParams
_HERE = Path(__file__).parent
_TEMPLATES = Environment(
    loader=FileSystemLoader(_HERE / "templates"), autoescape=True, undefined=StrictUndefined
)
_TEMPLATES.filters |= {"in_words": in_words, "number": "{:,}".format}
_TEMPLATES.globals["LEADING_COLUMNS"] = LEADING_COLUMNS
_FORM_BYTES = 64_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ReviewPage:
    def __init__(self, project: Project, access: Access, name: str) -> None:
        self._project = project
        self._access = access
        self._name = name

    def app(self) -> Starlette:
        routes = [
            Route("/", self._show),
            Route("/values", self._values),
            _form_route("/decide", self._decide),
            _form_route("/undo", self._undo),
            _form_route("/resolve", self._resolve),
            _form_route("/enter", self._enter),
            _form_route("/leave", self._leave),
            Mount("/static", StaticFiles(directory=_HERE / "static")),
        ]
        return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, self._guard)])

    async def _guard(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        path = request.scope["path"]
        unsaved = "Not saved. " if request.method == "POST" else ""
        response: Response
        if objection := self._access.objection(request):
            response = PlainTextResponse(objection, 403)
        elif self._access.admits(request) or path == "/enter" or path.startswith("/static/"):
            try:
                response = await proceed(request)
            except DqError as error:
                response = PlainTextResponse(f"{unsaved}{error}", 503)
        else:
            response = _sign_in(request, unsaved and f"{unsaved}Sign in, and answer again.")
        response.headers.update(_HEADERS)
        return response

    def _show(
        self, request: Request, problem: str = "", typed: Form | None = None, saved_ids: str = ""
    ) -> Response:
        query = _query(request)
        ids = (saved_ids or query.get("saved", "")).split(",")
        with open_reviews(self._project) as reviews:
            entries = filter(None, map(reviews.store.decision, ids))
            saved = [e.decision for e in entries if reviews.history_of(e).current == e.decision]
            undone = reviews.store.decision(query.get("undone", ""))
            shown = listing(reviews, PageState.of(query), undone)
            restored = undone and reviews.history_of(undone).current
        return _render(
            "review.html",
            409 if problem else 200,
            **shown,
            name=self._who(request),
            target=self._project.target_name,
            can_leave=bool(self._access.token),
            at=query.get("at"),
            saved=saved,
            undone=undone and undone.decision,
            restored=restored,
            problem=problem,
            typed=typed or {},
        )

    def _values(self, request: Request) -> Response:
        query = _query(request)
        with open_reviews(self._project) as reviews:
            try:
                item = reviews.find(query.get("item", ""))
            except Refused:
                return JSONResponse([])
            column = reviews.store.column(item.pipeline, query.get("column") or item.column_name)
        is_items_column = column.name == item.column_name
        allowed = column.allowed(item) if is_items_column else column.reference.values
        row = next((row for row in item.rows if row.name == query.get("row")), None)
        if row and column.within in row.cells:
            allowed = column.reference.allowed(row.cells[column.within or ""]) or allowed
        return JSONResponse(column.search(query.get("q", "")[:200], allowed))

    def _decide(self, request: Request, form: Form) -> Response:
        """Several items are answered together, or not at all."""
        action, value, by = form.get("action", ""), form.get("value", ""), self._who(request)
        cell = Cell(*(form.get(name, "") for name in Cell._fields)) if "row" in form else None
        try:
            with open_reviews(self._project, write=True) as reviews:
                item_ids = form.getlist("item") or [""]
                if action == "accept":  # Of several, those without a proposal stay open.
                    item_ids = [
                        i for i in item_ids if reviews.find(i).value is not None
                    ] or item_ids
                outcomes = [
                    reviews.decide(item_id, action, value, by, cell) for item_id in item_ids
                ]
        except Refused as refusal:
            return self._show(request, f"Not saved. {refusal}", form)
        ids = ",".join(found.decision_id for found in outcomes if isinstance(found, Decision))
        if conflicts := [
            outcome.describe() for outcome in outcomes if isinstance(outcome, Conflict)
        ]:
            return self._show(request, " ".join(conflicts), saved_ids=ids)
        return _back(request, saved=ids, rows=cell and form.get("item"))

    def _undo(self, request: Request, form: Form) -> Response:
        try:
            with open_reviews(self._project, write=True) as reviews:
                ids = form.get("decision", "").split(",")
                undone = [reviews.undo(decision_id, self._who(request)) for decision_id in ids]
        except Refused as refusal:
            return self._show(request, str(refusal))
        return _back(request, undone=undone[0].decision_id)

    def _resolve(self, request: Request, form: Form) -> Response:
        conflict_id, seen_id = form.get("conflict", ""), form.get("current", "")
        take_second = form.get("choose") == "second"
        try:
            with open_reviews(self._project, write=True) as reviews:
                decision = reviews.resolve(conflict_id, take_second, self._who(request), seen_id)
        except Refused as refusal:
            return self._show(request, str(refusal))
        return _back(request, saved=decision and decision.decision_id)

    def _enter(self, request: Request, form: Form) -> Response:
        if not self._access.is_token(form.get("token", "")):
            return _sign_in(request, "That is not the token.")
        if not (name := form.get("name", "").strip()[:100]):
            return _sign_in(request, "Give your name. It is stored with each decision.")
        response, secure = _back(request), request.headers["origin"].startswith("https:")
        for cookie, value in ((PASS_COOKIE, self._access.entry_pass), (NAME_COOKIE, quote(name))):
            response.set_cookie(cookie, value, httponly=True, secure=secure)
        return response

    def _leave(self, request: Request, form: Form) -> Response:
        response = _back(request)
        for cookie in (PASS_COOKIE, NAME_COOKIE):
            response.delete_cookie(cookie)
        return response

    def _who(self, request: Request) -> str:
        return self._access.entered_name(request) or self._name


def _form_route(path: str, handle: Callable[[Request, Form], Response]) -> Route:
    """Starlette's own `request.form()` would need the python-multipart package."""

    async def endpoint(request: Request) -> Response:
        if request.method != "POST":  # Someone has reloaded the page that refused an answer.
            return _back(request)
        body = b""
        async for piece in request.stream():
            body += piece
            if len(body) > _FORM_BYTES:
                raise HTTPException(413, f"A form may have at most {_FORM_BYTES:,} bytes.")
        return await run_in_threadpool(handle, request, _parse_form(body.decode(errors="replace")))

    return Route(path, endpoint, methods=["GET", "POST"])


def _query(request: Request) -> Form:
    return _parse_form(request.scope["query_string"].decode(errors="replace"))


def _parse_form(encoded: str) -> Form:
    """NUL characters are dropped, because PostgreSQL cannot search for them."""
    return Form([(name, value.replace("\0", "")) for name, value in parse_qsl(encoded)])


def _back(request: Request, **extra: object) -> Response:
    """Redirect to the list that the request came from, at the same position."""
    query = _query(request)
    return RedirectResponse(PageState.of(query).url(at=query.get("at"), **extra), 303)


def _sign_in(request: Request, problem: str) -> Response:
    return _render("enter.html", 401, view=PageState.of(_query(request)), problem=problem)


def _render(template: str, status: int, **content: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(content), status)
