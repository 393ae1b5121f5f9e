"""What each service is sent, held against the form that its vendor documents."""

import json

import pytest
from apprise.plugins import pagerduty, slack
from jsonschema import validate
from pydantic import SecretStr

from dq_pipeline.alerts.delivery import NotSent, send, service_at
from dq_pipeline.alerts.health import Health, Problem
from dq_pipeline.alerts.incidents import DestinationState, Incidents
from dq_pipeline_tests.alerts.receivers import (
    Https,
    Smtp,
    open_alerts,
    receiving,
    write_certificate,
)

MENTIONS = "<!channel> @everyone <at>ann</at> [a link](https://example.com)"


def shape(required, **optional):
    """An object with no other keys."""
    keys = {"properties": required | optional, "required": list(required)}
    return {"type": "object", "additionalProperties": False, **keys}


def text(longest=None):
    return {"type": "string", "minLength": 1, **({"maxLength": longest} if longest else {})}


def list_of(*kinds):
    return {"type": "array", "minItems": 1, "items": {"anyOf": list(kinds)}}


# https://github.com/PagerDuty/developer-docs/blob/main/docs/events-API-v2/02-Trigger-Events.md
_EVENT = {"routing_key": text(32) | {"minLength": 32}, "dedup_key": text(255)}
_SEVERITY = {"enum": ["critical", "error", "warning", "info"]}
_ALERT = shape({"summary": text(1024), "source": text(), "severity": _SEVERITY}, component=text())
PAGERDUTY = {
    "oneOf": [
        shape(_EVENT | {"event_action": {"const": "resolve"}}),
        shape(
            _EVENT | {"event_action": {"const": "trigger"}, "payload": _ALERT},
            client=text(),
            images=list_of(shape({"src": {"pattern": "^https://"}}, alt=text())),
        ),
    ]
}
# https://api.slack.com/reference/messaging/attachments
_ATTACHMENT = shape(
    {"title": text(), "text": text()},
    color={"pattern": "^(good|warning|danger|#[0-9A-Fa-f]{6})$"},
    footer=text(),
    footer_icon=text(),
    ts={"type": "number"},
    mrkdwn_in=list_of({"enum": ["pretext", "text", "fields"]}),
)
SLACK = shape(
    {"attachments": list_of(_ATTACHMENT)},
    username=text(),
    icon_url=text(),
    mrkdwn={"type": "boolean"},
)
# https://learn.microsoft.com/microsoftteams/platform/webhooks-and-connectors/how-to/connectors-using
_BLOCK = shape(
    {"type": {"const": "TextBlock"}, "text": text()},
    id=text(),
    wrap={"type": "boolean"},
    style={"enum": ["default", "heading"]},
    weight={"enum": ["Default", "Lighter", "Bolder"]},
    size={"enum": ["Default", "Small", "Medium", "Large", "ExtraLarge"]},
)
_IMAGE = shape({"type": {"const": "Image"}, "url": text()}, height=text(), altText=text())
_CARD = shape(
    {"type": {"const": "AdaptiveCard"}, "version": text(), "body": list_of(_BLOCK, _IMAGE)},
    msteams=shape({"width": text()}),  # A mention would add `entities`.
    **{"$schema": text()},
)
_CARD_TYPE = {"const": "application/vnd.microsoft.card.adaptive"}
TEAMS = shape(
    {
        "type": {"const": "message"},
        "attachments": list_of(
            shape({"contentType": _CARD_TYPE, "contentUrl": {"type": "null"}, "content": _CARD})
        ),
    }
)
TEAMS_BYTES = 28_000


@pytest.fixture
def incident(bench):
    """The messages of a warning that becomes 300 long failures and is then resolved."""
    bench.pipeline("owner: data-platform")
    bench.target(alerts=[{}])
    project, ledger = bench.project, DestinationState(since=0)
    warning = Problem(subject="a_not_null", summary="NULLs: 1", severity="warn", group=MENTIONS)
    failures = [Problem(subject=f"rule_{n}", summary="é" * 2000) for n in range(300)]
    for problems in ([warning], failures, []):
        health = Health(problems={one.subject: one for one in problems})
        Incidents(project, project.target.alerts[0], ledger).follow("t", health, 0)
    return ledger.outbox


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    path = write_certificate(tmp_path / "loopback.pem")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(path))
    return path


def sent(messages, url, receiver, form):
    for message in messages:
        send(SecretStr(url), message)
    for payload in receiver.received:
        validate(payload, form)
    return receiver.received


def test_pagerduty_pages_again_for_a_failure_and_ends_with_nothing_open(
    incident, hook, monkeypatch
):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://{hook.address}")
    events = sent(incident, f"pagerduty://{'r' * 32}@token", hook, PAGERDUTY)
    warns, fails = "[opened] t (test) warns", "[worsened] t (test) fails"
    after_each = [list(open_alerts(events[: at + 1]).values()) for at in range(len(events))]
    assert after_each == [[warns], [warns, fails], [fails], []]
    assert [one["payload"]["severity"] for one in events[:2]] == ["warning", "critical"]


def test_slack_gets_attachments_in_which_data_pings_no_one(incident, hook, monkeypatch):
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", f"http://{hook.address}")
    first, _, last = sent(incident, "slack://T000/B000/XXXX", hook, SLACK)
    assert "[resolved] t" in last["attachments"][0]["title"]
    body = first["attachments"][0]["text"]
    assert "&lt;!channel&gt;" in body
    assert "<!" not in body
    assert "@everyone" not in body


def test_teams_gets_cards_that_keep_their_lines_and_mention_no_one(incident, certificate):
    with receiving(Https, certificate) as teams:
        cards = sent(incident, f"workflows://{teams.address}/flow/signature", teams, TEAMS)
    assert [len(json.dumps(card)) < TEAMS_BYTES for card in cards] == [True] * 3
    body = cards[0]["attachments"][0]["content"]["body"][-1]["text"]
    assert body.count("\n\n") == incident[0].body.count("\n")
    assert "[a link](" not in body


def test_mail_goes_over_tls_with_a_login(incident, certificate, monkeypatch):
    with receiving(Smtp, certificate) as server:

        def mail(password):
            url = f"mailtos://dq:{password}@{server.address}?from=dq@example.com&to=t@example.com"
            send(SecretStr(url), incident[0])

        mail("hush-hush")
        with pytest.raises(NotSent):
            mail("wrong")
        monkeypatch.delenv("SSL_CERT_FILE")  # Now the server's certificate is a stranger's.
        with pytest.raises(NotSent):
            mail("hush-hush")
    [received] = server.received
    assert received["title"] == "[opened] t (test) warns"
    assert received["message"].splitlines() == incident[0].body.splitlines()


def test_a_teams_url_is_taken_as_teams_shows_it():
    host = "default1.a2.environment.api.powerplatform.com:443"
    path = "powerautomate/automations/direct/workflows/ab12/triggers/manual/paths/invoke"
    service = service_at(SecretStr(f"https://{host}/{path}?api-version=1&sv=1.0&sig=xYz-1"))
    assert (service.workflow, service.signature, service.power_automate) == ("ab12", "xYz-1", True)
