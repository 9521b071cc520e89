"""Hides the passwords of addresses. Every error, log record and message of the command line passes through here."""

import re

_ADDRESS = re.compile(
    r"""
    (?P<scheme>
        [a-z][a-z0-9+]{1,15}:
        # A Path collapses the two slashes into one, and on Windows turns it round.
        (?: // | [/\\]{1,2} (?= \S{0,300}[@?=] | [^\s/:]{0,100}:.{0,200}@ ) )
        | (?:http|rtsp|rtmp)s?:[/\\]{1,2}
    )
    # A password may hold any character, even a space, so this reaches for the last @ of the line.
    (?P<user> (?: [^\s/:]{0,100}:(?!\d+[:'"/]) (?:(?!://).){0,200}@ )? )
    (?P<rest> \S*? ) (?= [:,;)'"`.]{0,8} (?:\s|$) )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HOST = re.compile(r"(?P<host>(?:[\w-]+(?:\.[\w-]+)*|\[[\da-f:.]+\])(?::\d{1,5})?)(?P<tail>[/\\?#].*)?", re.IGNORECASE)
_PUBLISHED_FILE = re.compile(r"[\w/.-]+\.(weights|safetensors)")
# A proxy or a camera is often given without a scheme. A file's name may hold a time, as in cam_10:30@2x.png.
_WITHOUT_SCHEME = re.compile(r"""(?i)(?<![^\s'"=(])[a-z][\w.%-]{0,100}:(?!\d\d\W|[/\\])\S{1,200}@(?=[\w\[])""")


def redact(text: str) -> str:
    """Cut each address down to its scheme and host, since cameras take passwords in the path and the query too.

    The path of a weights file stays, so that the user can download it by hand.
    """
    text = _ADDRESS.sub(_cut, text) if ":" in text else text
    return _WITHOUT_SCHEME.sub("...@", text) if "@" in text else text


def _cut(address: re.Match[str]) -> str:
    before, _, rest = (address["user"] + address["rest"]).rpartition("@")
    # Text that was shortened may have lost its @, and an @ in a path or a query is followed by no host.
    if address.string.startswith("...", address.end()) or not rest:
        return address["scheme"]
    if re.search(r"[/\\?#]", before) or not (place := _HOST.fullmatch(rest)):
        return address["scheme"] + "..."
    return address["scheme"] + (rest if _PUBLISHED_FILE.fullmatch(place["tail"] or "") else place["host"])
