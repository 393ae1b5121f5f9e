"""The project's definitions, with a receiver on loopback in PagerDuty's place."""

import os

from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

from dq_pipeline.definitions import defs

__all__ = ["defs"]

PAGERDUTY_API_LOOKUP["us"] = f"http://{os.environ['PAGERDUTY_STAND_IN']}"
