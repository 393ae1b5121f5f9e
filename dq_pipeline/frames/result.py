"""What the checks found in a frame."""

from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import pyarrow as pa

from dq_pipeline.checks.result import NEEDS_ATTENTION, Result
from dq_pipeline.config.errors import ConfigError, nearest
from dq_pipeline.frames.libraries import Frame

_HEADER = ("status", "check", "finding")
_MOST_LINES = 100
_COLOURS = {"error": "#d1242f", "fail": "#d1242f", "warn": "#b07800", "pass": "#1f9141"}


class FrameResult:
    def __init__(
        self, name: str, results: Sequence[Result], frame: Frame, positions: Mapping[str, pa.Array]
    ) -> None:
        self._name, self._results, self._frame, self._positions = name, results, frame, positions

    @property
    def passed(self) -> bool:
        """Whether `dq check` would exit with 0: no check has the status `fail` or `error`."""
        return not any(one.failed for one in self._results)

    @property
    def results(self) -> list[dict[str, Any]]:
        """The results, in the form of `dq check --json`."""
        return [{"pipeline": self._name, **one.as_json()} for one in self._results]

    def failing_rows(self, name: str) -> Any:
        """The rows that break a row rule, as they were given and in the same kind of frame."""
        if name in self._positions:
            return self._frame.take(self._positions[name])
        findings = {one.check: one for one in self._results}
        if name not in findings:
            raise ConfigError(f"There is no check '{name}'. {nearest(name, findings)}")
        if findings[name].status in ("error", "skipped"):
            raise ConfigError(f"{name} gave no verdict: {findings[name].message}")
        raise ConfigError(f"{name} judges the table as a whole, so it has no failing rows.")

    def __bool__(self) -> bool:
        """Without this method, `assert check(…)` could never fail."""
        return self.passed

    def __repr__(self) -> str:
        lines = [[_on_one_line(cell) for cell in line] for line in (_HEADER, *self._lines())]
        width = max(len(check) for _, check, _ in lines)
        rows = (f"  {status:<8}  {check:<{width}}  {finding}" for status, check, finding in lines)
        return "\n".join([self._summary(), *rows])

    def _repr_html_(self) -> str:
        rows = [_html_row("th", _HEADER), *(_html_row("td", line) for line in self._lines())]
        # The classes keep a notebook from typesetting what stands between two $ signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{escape(self._summary())}</b></p><table>{''.join(rows)}</table></div>"
        )

    def _summary(self) -> str:
        counts = Counter(one.status for one in self._worst_first())
        said = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        cut = f" (the first {_MOST_LINES} are shown)" if len(self._results) > _MOST_LINES else ""
        return f"{self._name}: {said or 'no checks'}{cut}"

    def _lines(self) -> list[tuple[str, str, str]]:
        return [
            (
                one.status,
                one.label,
                one.message,
            )
            for one in self._worst_first()[:_MOST_LINES]
        ]

    def _worst_first(self) -> list[Result]:
        return sorted(self._results, key=lambda one: NEEDS_ATTENTION.index(one.status))


def _on_one_line(text: str) -> str:
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)


def _html_row(tag: str, line: Sequence[str]) -> str:
    colours = (_COLOURS.get(line[0], "inherit"), "inherit", "inherit")
    cells = (
        f'<{tag} style="text-align:left;color:{colour}">{escape(text)}</{tag}>'
        for colour, text in zip(colours, line, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"
