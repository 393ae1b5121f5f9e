"""When a pipeline runs by itself."""

from typing import Annotated

from pydantic import AfterValidator

ON_CHANGE = "on_change"


def _cron_or_on_change(entry: str) -> str:
    if entry != ON_CHANGE:
        from dagster._utils.schedules import is_valid_cron_string  # Slow, and seldom needed.

        if not is_valid_cron_string(entry):
            raise ValueError(f'expected {ON_CHANGE}, or a cron expression such as "0 * * * *"')
    return entry


Trigger = Annotated[str, AfterValidator(_cron_or_on_change)]
