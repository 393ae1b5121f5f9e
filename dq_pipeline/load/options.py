"""How to read a file."""

import codecs

from pydantic import field_validator

from dq_pipeline.config.settings import Settings


class ReadOptions(Settings):
    encoding: str = "utf-8"

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'. Try utf-8, cp1252 or utf-16.") from None
