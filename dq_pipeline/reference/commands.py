"""The pages of commands and of their JSON, from Click's commands."""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

from dq_pipeline.cli import main
from dq_pipeline.cli.json_keys import JSON_KEYS
from dq_pipeline.reference.markdown import prose, table

_INTRODUCTION = """A pipeline file with a mistake stops only the commands that name it. With no
name, `run`, `plan`, `check` and `doctor` handle the other pipelines, and then exit with 2.

These flags go after the command's name. A command's usage line shows those that it takes."""


def commands(context: click.Context | None = None) -> Iterator[click.Context]:
    """Every command and subcommand."""
    context = context or click.Context(main, info_name="dq")
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            if command := group.get_command(context, name):
                yield (inner := click.Context(command, context, name))
                yield from commands(inner)


def commands_page() -> Iterator[str]:
    run = next(context for context in commands() if context.info_name == "run")
    shared = [flag for flag in _flags(run) if flag[0].startswith(("--proj", "--target", "--json"))]
    yield "# Commands"
    yield from _help(main)
    yield prose(_INTRODUCTION)
    yield table(("flag", "meaning"), shared)
    for context in commands():
        flags, arguments = _flags(context), context.command.collect_usage_pieces(context)[1:]
        own = [flag for flag in flags if flag not in shared]
        arguments += ["[FLAGS]"] if own else []
        arguments += [f"[{flag[0]}]" for flag in flags if flag in shared]
        yield f"## `dq {_name(context)}`"
        yield f"`{' '.join(['dq', _name(context), *arguments])}`"
        yield from _help(context.command)
        yield table(("flag", "meaning"), own)


def _name(context: click.Context) -> str:
    outer = context.parent
    return f"{_name(outer)} {context.info_name}".strip() if outer else ""


def _flags(context: click.Context) -> list[tuple[str, str]]:
    options = (param for param in context.command.params if isinstance(param, click.Option))
    records = ((option.get_help_record(context), option.help) for option in options)
    return [(record[0], record[1] if meaning else "") for record, meaning in records if record]


def _help(command: click.Command) -> Iterator[str]:
    """What follows a form feed is left out of `--help` by Click, and appears only here."""
    for paragraph in re.split(r"\n\n|\f", inspect.cleandoc(command.help or "")):
        _, is_example, lines = paragraph.partition("Example:\n")
        yield f"```sh\n{textwrap.dedent(lines).strip()}\n```" if is_example else prose(paragraph)


def json_page() -> Iterator[str]:
    yield "# JSON output"
    yield (
        "With `--json`, a [command](commands.md) prints a list of objects, and nothing else, on "
        "standard output. `a[].b` is the key `b` of each object in the list `a`."
    )
    for command, keys in JSON_KEYS.items():
        yield f"## `dq {command}`"
        yield table(("key", "meaning"), keys.items())
