"""Finding a source's files, on this machine or behind an fsspec URL."""

import glob
import hashlib
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from dq_pipeline.config.errors import ConfigError, DqError, missing_extra
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.libraries import fsspec
from dq_pipeline.sources.settings import SourceSettings

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
# What editors, browsers and uploaders call a file that they have not finished.
_UNFINISHED_STARTS = (".", "~$")
_UNFINISHED_ENDS = (".tmp", ".part", ".partial", ".crdownload", ".filepart")


@dataclass(frozen=True)
class LocalFile:
    path: Path

    def stamp(self) -> str:
        """Changes whenever the content may have."""
        status = self.path.stat()
        return fingerprint(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def identity(self) -> str:
        """Stays the same when the file is renamed, and differs for a copy of it."""
        status = self.path.stat()
        return fingerprint(status.st_ino, status.st_mtime_ns)[:12]

    def seconds_unchanged(self) -> float:
        return abs(time.time() - self.path.stat().st_mtime)

    def is_open_for_writing(self) -> bool:
        """Linux refuses a read lease on a file that is being written. Other systems cannot tell."""
        if sys.platform != "linux":
            return False
        import fcntl

        try:
            with self.path.open("rb") as file:
                # Should a writer come during the lease, the default signal would end this process.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as refusal:
            return isinstance(refusal, BlockingIOError)
        return False

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        yield self.path


@dataclass(frozen=True)
class RemoteFile:
    """An object in a bucket appears whole or not at all."""

    filesystem: Any
    info: dict[str, Any]

    def stamp(self) -> str:
        times = ("mtime", "modify", "created", "last_modified", "lastmodified")
        changing = ("size", "etag", "md5hash", *times)
        return fingerprint(
            [str(value) for key, value in sorted(self.info.items()) if key.lower() in changing]
        )

    def identity(self) -> str:
        return ""  # A bucket renames a file by copying it.

    def seconds_unchanged(self) -> float:
        return float("inf")

    def is_open_for_writing(self) -> bool:
        return False

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="dq-") as folder:
            path = Path(folder, f"file{''.join(PurePosixPath(self.info['name']).suffixes[-2:])}")
            try:
                self.filesystem.get_file(self.info["name"], str(path))
            except Exception as error:  # Each store has its own classes, whose text may hold a key.
                raise OSError(f"cannot be downloaded ({type(error).__name__})") from None
            yield path


@dataclass(frozen=True)
class ServedFile(RemoteFile):
    """On a file server, a file grows in place while it is uploaded."""

    def seconds_unchanged(self) -> float:
        written = self.info.get("mtime")
        if stated := self.info.get("modify"):  # FTP's own form, in UTC.
            written = datetime.strptime(f"{stated[:14]}Z", "%Y%m%d%H%M%S%z")
        seconds = written.timestamp() if isinstance(written, datetime) else written
        return abs(time.time() - seconds) if isinstance(seconds, int | float) else float("inf")

    def is_open_for_writing(self) -> bool:
        self.filesystem.invalidate_cache()
        return bool(self.filesystem.size(self.info["name"]) != self.info["size"])


File = LocalFile | RemoteFile
_FILE_SERVERS = {"sftp", "ssh", "ftp", "smb", "hdfs", "webhdfs"}


def find_files(source: SourceSettings) -> dict[str, File]:
    """The source's finished files, by the name under which `loads` records them."""
    found: dict[str, File] = {}
    for pattern in source.files:
        if "://" in pattern.removeprefix("file://"):
            found |= _remote(pattern, source)
            continue
        pattern = pattern.removeprefix("file://")
        exact = (source.folder / pattern).is_file()
        for name in (
            [pattern] if exact else glob.glob(pattern, root_dir=source.folder, recursive=True)
        ):
            if (source.folder / name).is_file():
                found[Path(name).as_posix()] = LocalFile(source.folder / name)
    return {
        name: file for name, file in found.items() if name in source.files or _is_finished(name)
    }


class StillArriving(DqError):
    """The files are not ready to be read, which is no fault."""


def fingerprint_files(source: SourceSettings) -> str:
    """A fingerprint of the files. Raises `StillArriving` if they are not ready to be read."""
    files = find_files(source)
    if not files:
        raise StillArriving("No file has arrived.")
    try:
        for name, file in files.items():
            if (
                file.seconds_unchanged() < source.settle.total_seconds()
                or file.is_open_for_writing()
            ):
                raise StillArriving(f"{name} is still being written.")
        return fingerprint(sorted((name, file.stamp()) for name, file in files.items()))
    except FileNotFoundError:
        raise StillArriving("The files are changing.") from None


def content_hash(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _is_finished(name: str) -> bool:
    last = name.rsplit("/", 1)[-1].lower()
    return not (last.startswith(_UNFINISHED_STARTS) or last.endswith(_UNFINISHED_ENDS))


def _remote(url: str, source: SourceSettings) -> dict[str, File]:
    scheme = url.split("://")[0]
    texts = {key: value.get_secret_value() for key, value in source.storage_options.items()}
    options = {key: {"true": True, "false": False}.get(text, text) for key, text in texts.items()}
    try:
        filesystem, pattern = fsspec.core.url_to_fs(url, **options)
        filesystem.invalidate_cache()
        listed = filesystem.glob(pattern, detail=True)
    except ImportError as error:
        needed = f"Reading {scheme}:// files"
        raise ConfigError(
            missing_extra(_EXTRAS[scheme], needed) if scheme in _EXTRAS else str(error)
        ) from None
    except Exception as error:  # Each store has its own classes, whose text may hold a key.
        raise DqError(
            f"The {scheme}:// files cannot be listed ({type(error).__name__}). "
            "Check the URL and the credentials."
        ) from None
    kind = ServedFile if _FILE_SERVERS.intersection(scheme.split("::")) else RemoteFile
    return {
        path.split("?")[0].lstrip("/"): LocalFile(Path(path))
        if scheme == "local"
        else kind(filesystem, {**info, "name": path})
        for path, info in listed.items()
        if info["type"] == "file"
    }
