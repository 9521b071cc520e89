"""Downloading published weights into the cache. A file gets its name there only after its checksum has matched."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

from darknetpy.errors import DarknetError, log, warn
from darknetpy.formats.atomic import WriteError, atomic_write
from darknetpy.formats.cache_files import cache_folder
from darknetpy.zoo.catalog import Published
from darknetpy.zoo.progress import DOWNLOAD_BAR

HUB_FILE = "model.safetensors"
HUB = "https://huggingface.co"
MB = 1_000_000


def models_folder() -> Path:
    return cache_folder() / "models"


def url_of(published: Published) -> str:
    if published.url:
        return published.url
    endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or HUB
    if not endpoint.lower().startswith(("http://", "https://")):
        raise DarknetError("HF_ENDPOINT must start with https:// or http://; correct it, or unset it")
    return f"{endpoint}/{published.repository}/resolve/main/{HUB_FILE}"


def find_cached(published: Published) -> Path | None:
    """Return an intact copy of the file from our cache, or else from Hugging Face's."""
    copies = chain([models_folder() / published.file], _hub_copies(published.repository))
    return next((path for path in copies if _is_intact(path, published)), None)


def _hub_copies(repository: str) -> Iterator[Path]:
    """Follow the cache's documented layout, so that no version of huggingface_hub is forced on the user."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    # Path.expanduser raises an error for a user who has no home folder, as in many containers.
    folder = Path(os.path.expandvars(os.path.expanduser(cache)), f"models--{repository.replace('/', '--')}")  # noqa: PTH111
    with suppress(OSError):
        yield from (path for path in folder.glob(f"snapshots/*/{HUB_FILE}") if os.access(path, os.R_OK))


def fetch(published: Published) -> Path:
    """Return the verified file, downloading it if it is not cached."""
    if found := find_cached(published):
        return found
    with locked_cache():
        if found := find_cached(published):  # another process downloaded it while this one waited
            return found
        if (path := models_folder() / published.file).exists():
            warn("this file fails its checksum, so it is deleted and downloaded again", path)
            path.unlink()
        _download(published, path)
    return path


@contextmanager
def locked_cache() -> Iterator[None]:
    """Let one process at a time write to the cache, so that a machine's MPI ranks download a file once."""
    import filelock

    folder = models_folder()
    lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.info(f"Waiting for another process that is writing to {folder}")
            lock.acquire()
    except OSError as error:
        message = f"cannot write to the cache: {error.strerror}; set DARKNETPY_CACHE to a writable folder"
        raise DarknetError(message, folder) from None
    try:
        for partial in folder.glob(".*.partial"):  # left by a process that was killed
            partial.unlink()
        yield
    finally:
        lock.release()


def _is_intact(path: Path, published: Published) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() in published.checksums
    except (FileNotFoundError, NotADirectoryError):
        return False


def _download(published: Published, path: Path) -> None:
    from darknetpy.zoo.transfer import body_of

    url, total = url_of(published), math.ceil(published.size / MB)
    digest, size = hashlib.sha256(), 0
    try:
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
            raise DarknetError("HF_HUB_OFFLINE forbids downloads")
        log.info(f"Downloading {url} ({published.size / MB:.0f} MB) to {path}")
        with atomic_write(path) as file, DOWNLOAD_BAR.get()("MB") as report, closing(body_of(url)) as chunks:
            for chunk in chunks:
                if (size := size + len(chunk)) > published.size:
                    raise DarknetError(f"the server sent more than the file's {published.size:,} bytes")
                file.write(chunk)
                digest.update(chunk)
                report(total if size == published.size else size // MB, total, published.file)
            if digest.hexdigest() not in published.checksums:
                raise DarknetError(f"the {size:,} bytes that arrived do not have the published SHA-256 checksum")
    except WriteError as error:
        message = f"cannot write: {error.reason}; free some space, or set DARKNETPY_CACHE to another folder"
        raise DarknetError(message, path) from None
    except DarknetError as error:
        raise DarknetError(
            f"cannot download {published.file}: {error}. Try again, or download\n  {url}\nand save it as\n  {path}"
        ) from None
