"""Downloading published weights into the cache. A file gets its name there only after its checksum has matched."""

import hashlib
import math
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from darknetpy.errors import DarknetError, log, warn
from darknetpy.formats.atomic import WriteError, atomic_write
from darknetpy.formats.cache_files import cache_folder
from darknetpy.zoo.catalog import Published
from darknetpy.zoo.progress import DOWNLOAD_BAR

HUB_FILE = "model.safetensors"
CONNECT_SECONDS = 5
MIN_READ_SECONDS = 30
MB = 1_000_000


def models_folder() -> Path:
    return cache_folder() / "models"


def url_of(published: Published) -> str:
    if published.url:
        return published.url
    from huggingface_hub import hf_hub_url

    return hf_hub_url(published.repository, HUB_FILE)


def find_cached(published: Published) -> Path | None:
    """Return an intact copy of the file from our cache, or else from Hugging Face's."""
    if _is_intact(path := models_folder() / published.file, published):
        return path
    if published.repository:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(published.repository, HUB_FILE)
        if isinstance(found, str) and _is_intact(Path(found), published):
            return Path(found)
    return None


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
    url, total = url_of(published), math.ceil(published.size / MB)
    log.info(f"Downloading {url} ({published.size / MB:.0f} MB) to {path}")
    digest, size = hashlib.sha256(), 0
    try:
        with atomic_write(path) as file, DOWNLOAD_BAR.get()("MB") as report, closing(_chunks(url)) as chunks:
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


def _chunks(url: str) -> Generator[bytes, None, None]:
    """Yield the response's body. `hf_hub_download` is not used, because it keeps retrying without a network."""
    import httpx2
    from huggingface_hub import constants, get_session
    from huggingface_hub.errors import OfflineModeIsEnabled

    timeout = httpx2.Timeout(max(constants.HF_HUB_DOWNLOAD_TIMEOUT, MIN_READ_SECONDS), connect=CONNECT_SECONDS)
    try:
        with get_session().stream("GET", url, timeout=timeout) as response:
            if not response.is_success:
                raise DarknetError(f"the server answered {response.status_code} {response.reason_phrase}")
            yield from response.iter_bytes()
    except OfflineModeIsEnabled:
        raise DarknetError("HF_HUB_OFFLINE forbids downloads") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise DarknetError(f"the connection failed ({error})") from None
