"""The checks and model types that a project's plug-ins add."""

import ast
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib import import_module, invalidate_caches
from importlib.metadata import EntryPoint, entry_points, packages_distributions, version
from importlib.util import resolve_name
from inspect import isfunction, signature
from pathlib import Path
from threading import RLock
from traceback import extract_tb
from typing import Any, NamedTuple

from dq_pipeline.checks.base import CHECKS, Check
from dq_pipeline.config.errors import ConfigError, DqError
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.settings import IMPORTING_A_PLUGIN, Catalog, Catalogs, Pluggable, path_of
from dq_pipeline.config.yaml_file import YamlFile
from dq_pipeline.models.base import MODELS

_LIBRARIES = ("dq_pipeline.", "pydantic", "abc", "builtins", "typing")
_IMPORTING = RLock()
_local_modules: set[str] = set()
"""The modules imported from a project's folder. Another project may use the same names."""


class Plugin(NamedTuple):
    version: str
    classes: list[type[Pluggable]]


def import_plugin(module: str, folder: Path | None, distribution: str | None = None) -> Plugin:
    """Import a module from `folder`, again after each edit, or else an installed module."""
    with _IMPORTING:
        if folder and _file_of(module, folder):
            return _local(module, folder, _digest(_sources(module, folder)))
        return _installed(module, distribution)


@cache
def _local(module: str, folder: Path, digest: str) -> Plugin:
    with _apart_from_other_projects(), _first_on_path(folder):
        fresh = _sources(module, folder).keys() - sys.modules.keys()
        _local_modules.update(fresh)
        classes = _import(module)
        imported = getattr(sys.modules[module], "__file__", None)
    if not imported or Path(imported).resolve() != (_file_of(module, folder) or folder).resolve():
        raise ConfigError(f"Python has another module of this name ({imported}). Rename yours.")
    return Plugin(digest, classes)


@cache
def _installed(module: str, distribution: str | None) -> Plugin:
    """The version includes a digest, since an editable install changes under one number."""
    package = module.partition(".")[0]
    with _apart_from_other_projects():
        classes = _import(module)
        file = Path(sys.modules[module].__file__ or "")
    root = file.parents[module.count(".") + (file.stem == "__init__")] if file.name else None
    digest = _digest(_sources(module, root, package) if root else {})
    owners = [distribution] if distribution else packages_distributions().get(package, [])
    return Plugin("+".join([*sorted(set(map(version, owners))), digest]), classes)


def _import(module: str) -> list[type[Pluggable]]:
    """Import the module, and return the pluggable classes in it and in its submodules."""
    marked = IMPORTING_A_PLUGIN.set(True)
    try:
        import_module(module)
    finally:
        IMPORTING_A_PLUGIN.reset(marked)
    modules = (
        module_type
        for name, module_type in list(sys.modules.items())
        if f"{name}.".startswith(f"{module}.")
    )
    members = (member for module in modules for member in vars(module).values())
    classes = [member for member in members if isinstance(member, type(Pluggable))]
    kinds = [kind for kind in dict.fromkeys(classes) if issubclass(kind, Pluggable)]
    for kind in kinds:
        kind.model_rebuild()  # Now, while its annotations can be looked up in its module.
    return kinds


@contextmanager
def _apart_from_other_projects() -> Iterator[None]:
    aside = {name: sys.modules.pop(name) for name in _local_modules & sys.modules.keys()}
    invalidate_caches()
    try:
        yield
    finally:
        for name, module in aside.items():
            sys.modules.setdefault(name, module)


@contextmanager
def _first_on_path(folder: Path) -> Iterator[None]:
    # Cached bytecode would hide an edit that keeps the file's size and the second of its time.
    wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_none


def _file_of(module: str, root: Path) -> Path | None:
    place = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (place / "__init__.py", Path(f"{place}.py"))), None)


def _sources(module: str, root: Path, package: str | None = None) -> dict[str, Path | None]:
    """Return the files of the module and of all that it imports from `root` or its `package`.

    Imports are parsed from the text, so the answer does not depend on what was imported before.
    """
    files: dict[str, Path | None] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        top, file = name.partition(".")[0], _file_of(name, root)
        is_wanted = top not in ("", "dq_pipeline") and package in (None, top)
        if name in files or not is_wanted:
            continue
        if file:
            files[name] = file
            waiting += _imported_by(name, file)
        elif any(file.startswith(f"{name}.") for file in files):
            files[name] = None  # A folder with no __init__.py.
        waiting.append(name.rpartition(".")[0])
    return files


def _imported_by(module: str, file: Path) -> Iterator[str]:
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # The import itself reports this, with its line.
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in node.names)


def _digest(sources: dict[str, Path | None]) -> str:
    """Fingerprint the files' text. Line endings make no difference."""
    texts = {name: file and file.read_text("latin-1") for name, file in sorted(sources.items())}
    return fingerprint(texts)[:12]


ENTRY_POINTS = "dq_pipeline.plugins"


class Plugins(NamedTuple):
    catalogs: Catalogs
    versions: dict[str, str]
    """Each plug-in's version, by module."""


def load_plugins(file: YamlFile | None = None, listed: Sequence[str] = ()) -> Plugins:
    """Load the plug-ins that have an entry point, and those `listed` in the project's file."""
    shared: list[Catalog[Any]] = [CHECKS, MODELS]
    plugins = Plugins({catalog: catalog.copy() for catalog in shared}, {})
    for point in _entry_points(tuple(sys.path)):
        distribution = point.dist.name if point.dist else None
        try:
            if point.module not in listed:
                _add(plugins, point.module, None, distribution)
        except ConfigError as error:
            raise ConfigError(f"Entry point '{point.name}' of {distribution}: {error}") from None
    for at, module in enumerate(listed):
        assert file
        if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
            problem = "expected a module's name, such as `my_checks` for my_checks.py"
            raise file.error(problem, "plugins", at)
        try:
            _add(plugins, module, file.path.parent, None)
        except ConfigError as error:
            raise file.error(str(error), "plugins", at) from None
    return plugins


@cache
def _entry_points(path: tuple[str, ...]) -> list[EntryPoint]:
    """Cached for each `sys.path`, because looking opens every distribution on it."""
    return sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.module)


def _add(plugins: Plugins, module: str, folder: Path | None, distribution: str | None) -> None:
    try:
        version, classes = import_plugin(module, folder, distribution)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"cannot import '{module}': {_cause(error, module, folder)}") from None
    named = [
        (catalog, name, kind)
        for catalog in plugins.catalogs.values()
        for kind in classes
        if (name := catalog.name_of(kind))
    ]
    if not named:
        raise ConfigError(
            f"'{module}' has no check or model type. Give a class a name, as in "
            '`class Even(RowRule, name="even")`.'
        )
    for catalog, name, kind in named:
        if lacking := sorted(kind.__abstractmethods__):
            raise ConfigError(f"{path_of(kind)} must define `{lacking[0]}`")
        if issubclass(kind, Check):
            _report_bugs_of(kind, name)
        catalog.add(name, kind)
        catalog.versions[name] = version
    plugins.versions[module] = version


@cache
def _report_bugs_of(kind: type[Check], name: str) -> None:
    """As a `DqError`, a bug in a plug-in's method is an `error` of that check and no other."""

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any, **named: Any) -> Any:
            try:
                return method(*arguments, **named)
            except DqError:
                raise
            except Exception as error:
                file = method.__code__.co_filename
                line = [f.lineno for f in extract_tb(error.__traceback__) if f.filename == file]
                place = f"{file}:{(line or [method.__code__.co_firstlineno])[-1]}"
                told = f"The plug-in `{name}` failed at {place}: {type(error).__name__}: {error}"
                raise DqError(told) from ValueError(error)  # It may quote a cell.

        return call

    for own in (base for base in kind.__mro__ if not base.__module__.startswith(_LIBRARIES)):
        for key, member in list(vars(own).items()):
            reads_rows = isfunction(member) and "scope" in signature(member).parameters
            if reads_rows and not hasattr(member, "__wrapped__"):
                setattr(own, key, guarded(member))


def _cause(error: BaseException, module: str, folder: Path | None) -> str:
    """Describe the error with its file and line number. The line's text may hold a secret."""
    if isinstance(error, ConfigError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return f"it is not installed{f', and not in {folder}' if folder else ''}"
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.name == "<module>"]
    place = f"{frames[0].filename}:{frames[0].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}"
