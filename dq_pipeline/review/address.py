"""Where the review page is found."""

import os
from urllib.parse import urlencode

PORT = 3100


def review_url(pipeline: str) -> str:
    base = os.environ.get("DQ_REVIEW_URL") or f"http://127.0.0.1:{PORT}"
    return f"{base.rstrip('/')}/?{urlencode({'pipeline': pipeline})}"
