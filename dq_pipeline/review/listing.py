"""What one view of the page shows."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from dq_pipeline.review.desk import Desk

PAGE_SIZE = 25
TABS = {"queue": "Queue", "audit": "Audit", "decided": "Decided"}


class View(NamedTuple):
    tab: str = "queue"
    pipeline: str = ""
    kind: str = ""
    page: int = 1

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "View":
        tab, page = query.get("tab", ""), query.get("page", "")[:9]
        return cls(
            tab if tab in TABS else "queue",
            query.get("pipeline", ""),
            query.get("kind", ""),
            max(1, int(page)) if page.isdecimal() else 1,
        )

    def url(self, path: str = "/", /, **changes: object) -> str:
        return f"{path}?{urlencode({k: v for k, v in (self._asdict() | changes).items() if v})}"


def listing(desk: Desk, view: View) -> dict[str, Any]:
    counts = desk.counts()
    totals: Counter[str] = Counter()
    for tab, pipeline, kind, count in counts:
        if view.pipeline in ("", pipeline) and view.kind in ("", kind):
            totals[tab] += count
    pages = max(1, -(-totals[view.tab] // PAGE_SIZE))
    view = view._replace(page=min(view.page, pages))
    chosen = view.pipeline, view.kind, (view.page - 1) * PAGE_SIZE, PAGE_SIZE
    items = [] if view.tab == "decided" else desk.items(view.tab, *chosen)
    choices: dict[tuple[str, ...], int] = {}
    cards = []
    for item in items:
        reference = desk.reference(item)
        allowed = reference.allowed(item.within_value)
        number = choices.setdefault(allowed, len(choices))
        cards.append((item, item.marked(reference), allowed, number))
    return {
        "view": view,
        "tabs": TABS,
        "totals": totals,
        "pages": pages,
        "pipelines": sorted({view.pipeline, *(one[1] for one in counts)} - {""}),
        "kinds": sorted({view.kind, *(one[2] for one in counts)} - {""}),
        "cards": cards,
        "choices": choices,
        "decided": desk.decided(*chosen) if view.tab == "decided" else [],
    }
