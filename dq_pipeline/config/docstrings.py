"""The docstrings under a class's fields. They are read on demand, since that takes its source."""

import ast
import inspect
from contextlib import suppress
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import Any


def field_docstrings(kind: type) -> dict[str, str]:
    """By field, including those that the class inherits."""
    return {name: text for base in reversed(kind.__mro__) for name, text in _own(base).items()}


@cache
def _own(kind: Any) -> dict[str, str]:
    found = {}
    with suppress(OSError, TypeError, SyntaxError):  # Not every class has a source.
        definition: Any = ast.parse(dedent(inspect.getsource(kind))).body[0]
        for statements in pairwise(definition.body):
            match statements:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found
