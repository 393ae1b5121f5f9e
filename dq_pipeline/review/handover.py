"""What passes between the desk and a run."""

from collections.abc import Iterator
from contextlib import contextmanager

from dq_pipeline.project.steps import Steps
from dq_pipeline.repair.audit import open_audit_items
from dq_pipeline.repair.decisions import standing_decisions, take_in
from dq_pipeline.repair.proposals import REVIEW_QUEUE
from dq_pipeline.review.desk import open_desk
from dq_pipeline.review.items import Item


@contextmanager
def inbox_taken_in(steps: Steps) -> Iterator[None]:
    """Decisions leave the inbox only once the block has built on them, so a crash loses none."""
    waiting = []
    if steps.pipeline.filled:
        with open_desk(steps.project) as desk:
            waiting = desk.inbox(steps.pipeline.name)
    if not waiting:
        yield
        return
    take_in(steps.store, waiting)
    yield
    with open_desk(steps.project, write=True) as desk:
        desk.mark_taken(waiting)


def restock(steps: Steps) -> None:
    store, name = steps.store, steps.pipeline.name
    items = [Item.of(name, "audit", one) for one in open_audit_items(store)]
    items += [Item.of(name, "queue", one) for one in store.read(REVIEW_QUEUE)]
    references, stored = steps.references | steps.filling.references, standing_decisions(store)
    items = [one for one in items if one.column_name in references]
    with open_desk(steps.project, write=True) as desk:
        desk.restock(name, items, references, stored)
