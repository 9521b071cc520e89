"""Fetching an address with Requests. A failure is told in our own words, since the library's may quote a password."""

import os
import ssl
from collections.abc import Generator
from typing import Any

import requests
import truststore
from requests.adapters import HTTPAdapter
from urllib3.util import Retry, parse_url

from darknetpy.errors import DarknetError

CONNECT_SECONDS, MIN_READ_SECONDS = 5, 30
CHUNK_BYTES = 1 << 16
RESUMPTIONS = 3  # of a body that is cut short
# A machine without a network should fail at once, so a connection is tried only twice.
RETRY = Retry(
    total=3,
    connect=1,
    other=0,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.5,
    raise_on_status=False,
    respect_retry_after_header=False,  # it may ask for an hour
)
# With socks5h the proxy looks up the host, which a machine behind it often cannot. GNOME writes plain `socks`.
PROXY_SCHEMES = {"socks": "socks5h", "socks5": "socks5h"} | {
    scheme: scheme for scheme in ("http", "https", "socks4", "socks4a", "socks5h")
}


def body_of(url: str) -> Generator[bytes, None, None]:
    """Yield the response's body in pieces. A transfer that breaks off goes on from where it was."""
    adapter, done = _Adapter(max_retries=RETRY), 0
    patience = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
    timeout = CONNECT_SECONDS, max(int(patience[:6]) if patience.isdecimal() else 0, MIN_READ_SECONDS)
    with requests.Session() as session:
        session.adapters.update({"http://": adapter, "https://": adapter})
        for resumptions_left in reversed(range(RESUMPTIONS + 1)):
            headers, response = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {}), None
            try:
                with session.get(url, headers=headers, timeout=timeout, stream=True) as response:
                    if not response.ok:
                        raise DarknetError(f"the server answered {response.status_code} {response.reason}")
                    position = done if response.status_code == 206 else 0  # a server may ignore the range
                    for chunk in response.iter_content(CHUNK_BYTES):
                        yield chunk[done - position :]
                        position += len(chunk)
                        done = max(done, position)
                return
            except (OSError, ValueError) as error:  # The errors of Requests are OSErrors.
                failure = _explain(error, adapter.proxy_variable)
            if response is None or not resumptions_left:
                raise DarknetError(failure)


class _Adapter(HTTPAdapter):
    """Adds the system's certificates and those of SSL_CERT_FILE, and checks the proxy of each request and redirect."""

    proxy_variable = ""

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        self.proxy_variable = ""
        if proxy := requests.utils.select_proxy(request.url or "", options["proxies"]):
            names = (f"{scheme}_proxy" for scheme in (parse_url(request.url or "").scheme, "all"))
            variables = (each for name in names for each in (name, name.upper()) if os.environ.get(each) == proxy)
            self.proxy_variable = next(variables, "the system's settings")
            options["proxies"] = {"all": _checked_proxy(proxy, self.proxy_variable)}
        return super().send(request, *arguments, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, ({**pool, "ssl_context": _trusting_context()} if host["scheme"] == "https" else pool)


def _checked_proxy(proxy: str, variable: str) -> str:
    scheme, separator, place = proxy.strip().partition("://")
    scheme, place = (scheme.lower(), place) if separator else ("http", scheme)
    try:
        if (parsed := parse_url(url := f"{PROXY_SCHEMES[scheme]}://{place}")).host and "@" not in parsed.request_uri:
            return url
    except (KeyError, ValueError):
        pass
    forms = "http://proxy:3128 or socks5://proxy:1080, and percent-encode any password"
    raise DarknetError(f"{variable} does not hold a proxy's address; write it like {forms}")


def _trusting_context() -> ssl.SSLContext:
    if not (file := os.environ.get("SSL_CERT_FILE")):
        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(file)
    except OSError as error:
        problem = "holds no certificates" if isinstance(error, ssl.SSLError) else f"cannot be read ({error.strerror})"
        raise DarknetError(f"SSL_CERT_FILE names {file}, which {problem}; correct the variable, or unset it") from None
    return context


def _explain(error: BaseException, proxy_variable: str) -> str:
    if isinstance(error, ValueError):
        return "the address is not valid; if it is from HF_ENDPOINT, correct that, and percent-encode any password"
    if type(error) is OSError:
        return f"{error}; correct or unset REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE"
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = str(error.verify_message).rstrip(".")
        return f"the server's certificate is not trusted ({reason}); name your network's own in SSL_CERT_FILE"
    route = f" through the proxy in {proxy_variable}" if proxy_variable else ""
    return f"the connection{route} failed ({getattr(error, 'strerror', None) or error})"
