"""What in a text may tell its value, in words that a reason can quote."""

import re

from dq_pipeline.config.names import fold
from dq_pipeline.models.base import Task

CHARACTERS_READ = 500
Clue = tuple[str, str]

_WORD, _OPENING = re.compile(r"\w+"), re.compile(r"\W*\w+\W?")
_DIGIT, _LETTERS = re.compile(r"\d"), re.compile(r"[^\W\d]+")
_AS_NINES = bytes.maketrans(b"012345678", b"9" * 9)


def clues(task: Task, text: str) -> list[Clue]:
    """By column: each word, how the cell opens, and the shape of one that holds digits."""
    found: list[Clue] = []
    for name, whole in task.cells(text):
        cell = fold(whole[:CHARACTERS_READ])
        found += [(name, f'the word "{word}"') for word in _WORD.findall(cell)]
        if opening := _OPENING.match(cell):
            found.append((name, f'the opening "{opening[0].strip()}"'))
        if _DIGIT.search(cell):
            found.append((name, f'the shape "{_shape(cell)}"'))
            found += (name, f'the opening "{cell[:2]}"'), (name, f'the opening "{cell[:3]}"')
    return list(dict.fromkeys(found))


def _shape(cell: str) -> str:
    shape = _LETTERS.sub("a", cell)
    if shape.isascii():  # This is several times as fast.
        return shape.encode().translate(_AS_NINES).decode()
    return _DIGIT.sub("9", shape)
