"""Sending messages and heartbeats, in order, without letting their URLs out."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http.client import HTTPException
from itertools import pairwise
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from uuid import uuid4

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.plugins.pagerduty import NotifyPagerDuty
from apprise.plugins.workflows import NotifyWorkflows
from pydantic import SecretStr

from dq_pipeline.alerts.incidents import Message
from dq_pipeline.config.errors import DqError

_TYPES = {
    "fail": NotifyType.FAILURE,
    "warn": NotifyType.WARNING,
    "resolved": NotifyType.SUCCESS,
    "test": NotifyType.INFO,
}
_SECONDS_FOR_AN_ANSWER = 18
_LOGGERS_THAT_QUOTE_URLS = ("apprise", "urllib3.connection", "urllib3.connectionpool")
_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


class NotSent(DqError):
    def __init__(self, status: int | None) -> None:
        """`status` is the HTTP status of the answer, if there was one."""
        super().__init__(
            f"it answered with status {status}"
            if status
            else "it could not be reached, or refused the message"
        )
        self.status = status


def service_at(url: SecretStr) -> NotifyBase:
    asset = AppriseAsset(app_id="dq", app_desc="dq", async_mode=False)
    with _withheld_logs():
        service = Apprise.instantiate(url.get_secret_value(), asset=asset)
    if service is None:
        raise DqError("Apprise cannot read its `url`. Check the scheme and its tokens.")
    return service


def send(url: SecretStr, message: Message) -> None:
    service = service_at(url)
    # A slow answer counts as none, and the message would then be sent at every tick.
    if service.socket_read_timeout == NotifyBase.socket_read_timeout:
        service.socket_read_timeout = _SECONDS_FOR_AN_ANSWER
    # A message that is too long would be refused for ever.
    if service.overflow_mode == OverflowMode.UPSTREAM:
        service.overflow_mode = OverflowMode.TRUNCATE
    if isinstance(service, NotifyWorkflows):  # Teams starts a new line only after a blank one.
        message = message.model_copy(update={"body": message.body.replace("\n", "\n\n")})
    if not isinstance(service, NotifyPagerDuty):
        _notify(service, message)
        return
    # The new alert is opened before the old one is resolved, so that one is always open.
    closing = [message.model_copy(update={"key": k, "level": "resolved"}) for k in message.closes]
    for event in (message, *closing):
        service.dedup, service.action = event.key, "map"
        _notify(service, event)


def send_test(url: SecretStr, target: str) -> None:
    """On PagerDuty, it opens an incident and resolves it."""
    test = Message(
        title=f"[test] dq ({target})",
        body="Sent by `dq doctor --alert`. Nothing is wrong.",
        level="test",
        key=f"dq-test-{uuid4().hex}",
    )
    send(url, test)
    if isinstance(service_at(url), NotifyPagerDuty):
        send(url, test.model_copy(update={"level": "resolved"}))


def _notify(service: NotifyBase, message: Message) -> None:
    with _withheld_logs() as said:
        sent = Apprise(service).notify(
            message.body, message.title, _TYPES[message.level], body_format=NotifyFormat.TEXT
        )
    if not sent:
        status = re.search(r"error=([1-5]\d\d)\b", "\n".join(said))
        raise NotSent(int(status[1]) if status else None)


@contextmanager
def _withheld_logs() -> Iterator[list[str]]:
    """Collects what the libraries would have logged from this thread."""
    for name in _LOGGERS_THAT_QUOTE_URLS:
        logging.getLogger(name).addFilter(_not_withheld)
    said: list[str] = []
    token = _withheld.set(said)
    try:
        yield said
    finally:
        _withheld.reset(token)


def _not_withheld(record: logging.LogRecord) -> bool:
    if (said := _withheld.get()) is not None:
        said.append(record.getMessage())
    return said is None


_SECONDS_FOR_SENDING = 20  # Dagster gives a tick 60.
_IS_DOWN = (408, 429, 502, 503, 504)
_BAD_MESSAGE = (400, 413, 422)
_TRIES_BEFORE_SKIPPING = 3
_WITHOUT_BODY = "The full message was refused. `dq status` says what is wrong."


def deliver(outbox: list[Message], send: Callable[[Message], None]) -> Iterator[Message]:
    """Send the outbox, and yield each message that was sent. At the end, raise the last refusal.

    A refused message holds up its pipeline's later ones, which skip it after a few tries. It is
    dropped only once the destination takes another message, since a wrong URL refuses them all.
    """
    deadline = time.monotonic() + _SECONDS_FOR_SENDING
    waiting: set[str] = set()
    skipped: list[Message] = []
    refusal = None
    for message in list(outbox):
        if message.pipeline in waiting or time.monotonic() > deadline:
            continue
        try:
            _send_or_shorten(message, send)
        except NotSent as error:
            if error.status in _IS_DOWN:
                raise
            refusal = error
            message.refusals = min(message.refusals + 1, _TRIES_BEFORE_SKIPPING)
            if message.refusals < _TRIES_BEFORE_SKIPPING and error.status not in _BAD_MESSAGE:
                waiting.add(message.pipeline)
            else:
                skipped.append(message)
                _hand_over_keys(message, outbox)
            continue
        newest = {message.pipeline: message for message in outbox}
        gone = [
            message,
            *(message for message in skipped if newest.get(message.pipeline) is not message),
        ]
        outbox[:] = [message for message in outbox if not any(message is other for other in gone)]
        yield message
    if refusal and outbox:
        raise refusal


def _send_or_shorten(message: Message, send: Callable[[Message], None]) -> None:
    try:
        send(message)
    except NotSent as error:
        if error.status not in _BAD_MESSAGE:
            raise
        send(message.model_copy(update={"body": _WITHOUT_BODY}))


def _hand_over_keys(skipped: Message, outbox: list[Message]) -> None:
    """Make the pipeline's next message resolve the pager keys that the skipped one would have."""
    queue = [message for message in outbox if message.pipeline == skipped.pipeline]
    keys = [*skipped.closes, *([skipped.key] if skipped.level == "resolved" else [])]
    for earlier, later in pairwise(queue):
        if earlier is skipped:
            later.closes = list(dict.fromkeys([*keys, *later.closes]))


_SECONDS = 5


def beat(url: SecretStr) -> None:
    """Call the URL. It is a secret, so an error gives only the kind of failure."""
    try:
        request = Request(url.get_secret_value(), headers={"User-Agent": "dq"})
        urlopen(request, timeout=_SECONDS).close()
    except HTTPError as error:
        raise DqError(f"it answered with status {error.code}") from None
    except (OSError, HTTPException, ValueError):
        raise DqError("it could not be reached") from None
