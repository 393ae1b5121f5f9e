"""Docstrings and rows as Markdown."""

import inspect
from collections.abc import Iterable, Sequence


def prose(docstring: str | None) -> str:
    """The docstring with each paragraph on one line."""
    paragraphs = inspect.cleandoc(docstring or "").split("\n\n")
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A row starts with a name and ends with its description. No rows give no table."""
    lines = []
    for name, *cells in rows:
        if not cells[-1]:
            raise ValueError(f"The {header[0]} `{name}` has no description.")
        texts = (" ".join(cell.split()).replace("|", r"\|") for cell in [f"`{name}`", *cells])
        lines.append(f"| {' | '.join(texts)} |")
    top = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join(top + lines) if lines else ""
