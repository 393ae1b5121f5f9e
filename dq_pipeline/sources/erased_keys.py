"""The keys that `dq erase` has removed. Only salted hashes are kept, to know them again."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from hashlib import md5
from itertools import product
from secrets import token_hex
from typing import NamedTuple

from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, name_key
from dq_pipeline.state.ledger import Ledger, UserText, utc_now
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import Relation, Sql, any_of, cast, column, in_query, joined_key, sql
from dq_pipeline.warehouse.text_sql import trimmed

Key = tuple[str, ...]
"""A text for each key column, without edge spaces."""
Cells = Callable[[int], Sequence[str | None]]
"""Gives some rows' cells in the column at this place of their header."""


class ErasedKey(NamedTuple):
    """The hash of one spelling of an erased key."""

    key_columns: str
    """Their names in JSON, since the pipeline's `key` may change later."""
    salt: str
    digest: str
    erased_at: datetime


ERASED_KEYS = Ledger("dq_erased_keys", ErasedKey, UserText(), irreplaceable=True)


class Convention(NamedTuple):
    """What a column's cells in one delivery prove, such as its decimal mark or a currency."""

    load_id: str
    column_key: str
    shown: str


_CONVENTIONS = Ledger("dq_erased_conventions", Convention, UserText())
"""What erased rows proved, so that the other rows are read as before."""


class KeyColumn(NamedTuple):
    """How a source may name and spell one column of the key."""

    headers: Sequence[str]
    plain: Callable[[Collection[str]], Mapping[str, str]] = lambda texts: {}
    """Maps one file's texts to the clean table's spelling. It leaves out what it cannot read."""


def digest_of(salt: str, text: str) -> str:
    """MD5, since every engine has it: see `digest_in_sql`."""
    return md5((salt + text).encode(), usedforsecurity=False).hexdigest()


def digest_in_sql(salt: str, text: Sql) -> Sql:
    return sql("dq_md5($salt || $text)", salt=salt, text=text)


@dataclass(frozen=True)
class KeyFilter:
    """Finds the rows that have one of some keys."""

    columns: Sequence[KeyColumn]
    salt: str
    digests: Collection[str] = ()

    def digest(self, key: Key) -> str:
        return digest_of(self.salt, "".join(f"{len(part)}:{part}" for part in key))

    def with_keys(self, keys: Collection[Key]) -> "KeyFilter":
        return KeyFilter(self.columns, self.salt, {*self.digests, *map(self.digest, keys)})

    def spellings(self, keys: Collection[Key]) -> dict[Key, set[Key]]:
        """Gives each key as it stands and as the clean table spells it."""
        plain = [
            key_column.plain({key[at] for key in keys})
            for at, key_column in enumerate(self.columns)
        ]
        return {
            key: {key, tuple(own.get(part, part) for own, part in zip(plain, key, strict=True))}
            for key in keys
        }

    def found_among(self, keys: Collection[Key]) -> set[Key]:
        return {
            key
            for key, spellings in self.spellings(keys).items()
            if any(self.digest(spelling) in self.digests for spelling in spellings)
        }

    def keys_of(self, header: Sequence[str], cells: Cells, rows: int) -> list[Key]:
        """Reads each row's key. If a column has several headers, the first filled cell counts."""
        parts = []
        for places in self._places(header):
            rows_of_cells = zip(*map(cells, places), [""] * rows, strict=True)
            parts.append([next(filter(None, row), "").strip() for row in rows_of_cells])
        return list(zip(*parts, strict=True))

    def is_in_line(self, header: Sequence[str], line: str) -> bool:
        """Whether a line that does not fit the header has one of the keys in the key's place."""
        parts = [
            {field for at in places for field in _fields_at(len(header), at, line)}
            | {value for name in key_column.headers for value in _json_values(name, line)}
            for key_column, places in zip(self.columns, self._places(header), strict=True)
        ]
        return bool(self.found_among(set(product(*parts))))

    def digest_of_row(self, rows: Relation) -> Sql:
        """SQL for what `digest` gives in Python."""
        return digest_in_sql(self.salt, joined_key(self.key_of_row(rows)))

    def key_of_row(self, rows: Relation) -> list[Sql]:
        """SQL for what `keys_of` gives in Python."""
        names, parts = list(rows.columns), []
        for places in self._places(names):
            cell = cast("", "text")
            for at in reversed(places):
                cell = sql("COALESCE($own, $others)", own=rows.text(names[at]), others=cell)
            parts.append(trimmed(cell))
        return parts

    def _places(self, header: Sequence[str]) -> Iterator[list[int]]:
        """Yields, for each key column, the places of its names in the header."""
        for key_column in self.columns:
            found = dict.fromkeys(find_name(name, header) for name in key_column.headers)
            yield [header.index(name) for name in found if name]


def _json_values(name: str, line: str) -> Iterator[str]:
    member = re.escape(json.dumps(name, ensure_ascii=False))
    return map(str.strip, re.findall(rf'{member}\s*:\s*"?([^",}}]*)', line, re.IGNORECASE))


def _fields_at(width: int, at: int, line: str) -> Iterator[str]:
    """A stray delimiter shifts the fields on one side only, so both ends are counted from."""
    for delimiter in (mark for mark in ",;\t|" if mark in line):
        fields = [field.strip().strip('"') for field in line.split(delimiter)]
        yield from fields[at : at + 1] if at < width - 1 else ()
        yield from fields[::-1][width - 1 - at :][:1] if at else ()


@dataclass(frozen=True)
class ErasedKeys:
    """All the keys that were erased from one pipeline."""

    store: Store
    key_column: Callable[[str], KeyColumn]
    conventions_in: Callable[[str], Iterable[str]]

    @property
    def version(self) -> str:
        """Changes with each erasure, and is empty before the first."""
        return fingerprint(sorted(self._stored)) if self._stored else ""

    @cached_property
    def filters(self) -> dict[str, KeyFilter]:
        """One filter for each `key` that the pipeline has had, by its columns in JSON."""
        digests = defaultdict(set)
        for key in self._stored:
            digests[key.key_columns, key.salt].add(key.digest)
        return {
            names: KeyFilter(list(map(self.key_column, json.loads(names))), salt, own)
            for (names, salt), own in digests.items()
        }

    def filter_for(self, key_columns: Sequence[str]) -> KeyFilter:
        known = self.filters.get(json.dumps(key_columns))
        return known or KeyFilter(list(map(self.key_column, key_columns)), token_hex(16))

    def remember(self, key_columns: Sequence[str], wanted: KeyFilter) -> None:
        new = sorted({*wanted.digests} - {key.digest for key in self._stored})
        names = json.dumps(key_columns)
        self.store.append(ERASED_KEYS, [ErasedKey(names, wanted.salt, d, utc_now()) for d in new])
        self.store.state.remember()

    @property
    def conventions(self) -> set[Convention]:
        return set(self.store.read(_CONVENTIONS))

    def keep_conventions_of(
        self, load_id: str, columns: Iterable[tuple[str, Iterable[str | None]]]
    ) -> None:
        """Store what these cells prove, by header, before they are dropped."""
        shown = {
            Convention(load_id, name_key(header), convention)
            for header, cells in columns
            for cell in filter(None, cells)
            for convention in self.conventions_in(cell)
        }
        if new := shown - self.conventions:
            self.store.append(_CONVENTIONS, sorted(new))

    def among(self, header: Sequence[str], cells: Cells, lines: Sequence[str | None]) -> list[bool]:
        """For each of a file's rows, whether it is erased. `lines` has the unparsed ones' text."""
        erased = [False] * len(lines)
        for key_filter in self.filters.values():
            keys = key_filter.keys_of(header, cells, len(lines))
            found = key_filter.found_among(set(keys))
            erased = [
                before or (key_filter.is_in_line(header, line) if line else key in found)
                for before, key, line in zip(erased, keys, lines, strict=True)
            ]
        return erased

    def condition(self, rows: Relation) -> Sql:
        """True for the erased rows of a table."""
        stored = self.store.relation(ERASED_KEYS.name, ERASED_KEYS.columns)
        digests = sql("SELECT $digest FROM $all AS e", digest=column("digest"), all=stored.source)
        return any_of(
            in_query(key_filter.digest_of_row(rows), digests)
            for key_filter in self.filters.values()
        )

    def without(self, rows: Relation) -> Relation:
        return rows.where(self.condition(rows).not_()) if self.filters else rows

    @property
    def _stored(self) -> list[ErasedKey]:
        return self.store.read(ERASED_KEYS)
