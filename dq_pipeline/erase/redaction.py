"""Taking the erased rows' texts out of messages, which may quote them in part."""

import json
import re
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from html import escape
from typing import Any

from dq_pipeline.config.libraries import rapidfuzz
from dq_pipeline.config.names import name_key
from dq_pipeline.erase.rows import FoundRows
from dq_pipeline.sources.erased_keys import digest_of

ERASED = "[erased]"
_SHORTEST_WORD, _SHORTEST_NUMBER, _SHORTEST_EXCERPT = 4, 6, 16
_WORD_START = re.compile(r"(?<!\w)\S")
_QUOTED = re.compile(r"""(?<=')[^'\n]{1,8}(?=')|(?<=")[^"\n]{1,8}(?=")""")
_CHART = re.compile(r"(?<=svg\+xml;base64,)[\w+/=]+")
_ERASED_CELL = re.compile(r"=\[erased\]…?(, |$)")


class Redaction:
    """Tells which texts came from the erased rows, and replaces them with `[erased]`."""

    def __init__(
        self, found: FoundRows, own: set[str], unclaimed: set[str], columns: Collection[str]
    ) -> None:
        """Only the erased rows have the `own` texts. No row has the `unclaimed` ones any more,
        so they may be theirs too. `columns` names the pipeline's columns.
        """
        self.texts = own | unclaimed
        self.salt = found.keys.salt
        self._own, self._unclaimed = own, unclaimed
        self._columns = set(map(name_key, columns))
        self._keys = found.spellings
        self._key_headers = [column.headers for column in found.keys.columns]
        self._key_patterns = [list(map(_cell_pattern, self._key_headers, k)) for k in self._keys]
        self._by_start: dict[str, list[str]] = defaultdict(list)
        for text in filter(_is_distinctive, self.texts):
            for form in _written_forms(text):
                self._by_start[form[:_SHORTEST_EXCERPT]].append(form)
        self._start_sizes = set(map(len, self._by_start))

    def is_surely_theirs(self, text: str) -> bool:
        """Whether it is a text of the erased rows, or a model's input that has one as a cell."""
        return any(cell.strip() in self._own for cell in (text, *self._cells_of_input(text)))

    def is_theirs(self, text: str) -> bool:
        """Whether it came from the erased rows, or may have."""
        return text in self._unclaimed or self.is_surely_theirs(text)

    def pseudonym(self, text: str) -> str:
        """Stands in for the text in a record that has to stay. Equal texts stay equal."""
        return f"[erased {digest_of(self.salt, text)[:12]}]" if text else text

    def of(self, message: str) -> str:
        """The message without their texts."""
        message = _CHART.sub(lambda found: self._of_chart(found[0]), message)
        message = _QUOTED.sub(lambda match: ERASED if match[0] in self.texts else match[0], message)
        pieces, done = [], 0
        for word in _WORD_START.finditer(message):
            if (start := word.start()) >= done and (length := self._quoted_at(message, start)):
                pieces += [message[done:start], ERASED]
                done = start + length
        # Lines are looked at last, because a cell may span several.
        lines = ("".join(pieces) + message[done:]).split("\n")
        return "\n".join(ERASED if self._is_their_alert_row(line) else line for line in lines)

    def of_json(self, content: Any, fields: Collection[str]) -> Any:
        """Redacts table rows, and all under these keys. Other texts are names that dq needs."""
        if isinstance(content, list):
            return [self.of_json(part, fields) for part in content]
        if not isinstance(content, dict):
            return content
        if content.get("__class__") == "TableRecord":
            return content | {"data": self._of_row(content["data"])}
        return {
            key: self._of_all(part)
            if key in fields and not _is_dagster_object(part)
            else self.of_json(part, fields)
            for key, part in content.items()
        }

    def _of_all(self, content: Any) -> Any:
        """Redacts every text in some JSON, and its keys too."""
        if isinstance(content, str):
            return self.of(content)
        if isinstance(content, list):
            return list(map(self._of_all, content))
        if isinstance(content, dict):
            return {self.of(key): self._of_all(part) for key, part in content.items()}
        return content

    def _cells_of_input(self, text: str) -> list[str]:
        """An input made from several columns has `column: cell` for each, on a new line."""
        cells = []
        for line in text.split("\n"):
            name, colon, cell = line.partition(": ")
            if colon and name_key(name) in self._columns:
                cells.append(cell)
            elif cells:
                cells[-1] += f"\n{line}"
            else:
                break
        return cells

    def _of_row(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """A row of a preview is blanked whole if it has the key, or a cell that only they have."""
        texts = {name_key(name): str(cell).strip() for name, cell in cells.items() if cell}
        key = tuple(
            next((texts[name] for name in map(name_key, headers) if name in texts), "")
            for headers in self._key_headers
        )
        texts.pop("_loaded_at", None)
        if key in self._keys or any(self.of(t).removesuffix("…") == ERASED for t in texts.values()):
            return dict.fromkeys(cells, ERASED)
        return {name: self._of_all(cell) for name, cell in cells.items()}

    def _of_chart(self, encoded: str) -> str:
        return b64encode(self.of(b64decode(encoded).decode()).encode()).decode()

    def _is_their_alert_row(self, line: str) -> bool:
        """An alert writes a failing row as `id=7, name=…`, and may cut it off before its key."""
        has_key = (all(part.search(line) for part in key) for key in self._key_patterns)
        return "=" in line and (bool(_ERASED_CELL.search(line)) or any(has_key))

    def _quoted_at(self, message: str, start: int) -> int:
        """The length of the longest text, or start of one, that is quoted here."""
        lengths = [0]
        for size in self._start_sizes:
            for text in self._by_start.get(message[start : start + size], ()):
                same = rapidfuzz.distance.Prefix.similarity(
                    text, message[start : start + len(text)]
                )
                following = message[start + same : start + same + 1]
                is_whole = same == len(text) and not (following.isalnum() and text[-1].isalnum())
                if is_whole or following in ("", "…", "'", '"', "\n"):
                    lengths.append(same)
        return max(lengths)


def _written_forms(text: str) -> set[str]:
    """As it stands, on one line, and escaped for Python, JSON and HTML."""
    return {text, " ".join(text.split()), repr(text)[1:-1], json.dumps(text)[1:-1], escape(text)}


def _is_distinctive(text: str) -> bool:
    """A short text, such as `12`, is also in messages that have nothing to do with its row."""
    has_letters = any(map(str.isalpha, text))
    return len(text.encode()) >= (_SHORTEST_WORD if has_letters else _SHORTEST_NUMBER)


def _cell_pattern(headers: Sequence[str], text: str) -> re.Pattern[str]:
    names = "|".join(map(re.escape, headers))
    return re.compile(rf"(?<!\w)(?i:{names})={re.escape(text)}(,|$)")


def _is_dagster_object(content: Any) -> bool:
    return isinstance(content, dict) and "__class__" in content
