"""The addresses of network streams, which may hold passwords."""

import re

SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps")
UNSUPPORTED = f"an address must start with one of {', '.join(f'{scheme}://' for scheme in SCHEMES)}"


def may_be_address(text: str) -> bool:
    """Such text must not be taken for a path, because an error about the file would show any password in it."""
    return "://" in text


def is_address(text: str) -> bool:
    return text.lower().startswith(tuple(f"{scheme}://" for scheme in SCHEMES))


def without_secrets(address: str) -> str:
    """Return the scheme and the host. Cameras take passwords before the host, in the path and in the query."""
    scheme, _, rest = address.partition("://")
    # A password may itself hold any of @, / and ?, so the host is certain only if no @ follows it.
    host, *tail = re.split(r"[/?#]", rest, maxsplit=1)
    return f"{scheme}://..." if "@" in "".join(tail) else f"{scheme}://{host.rpartition('@')[2]}"
