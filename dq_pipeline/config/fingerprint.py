"""Short stable hashes of settings and inputs."""

import hashlib

from pydantic_core import to_json


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()[:32]
