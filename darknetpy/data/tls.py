"""Which certificates a stream may have: those that the system trusts, and those in the file SSL_CERT_FILE."""

import os
import socket
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import truststore

from darknetpy.errors import DarknetError

_LINUX_STORES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem", "/etc/ssl/ca-bundle.pem")
_PORTS = {"rtsps": 322, "rtmps": 443}
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a host name and an IP address


def context() -> ssl.SSLContext:
    made = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A camera's own certificate is enough, without its maker's.
    if file := os.environ.get("SSL_CERT_FILE"):
        try:
            made.load_verify_locations(file)
        except OSError:
            raise DarknetError(
                "SSL_CERT_FILE names no file of PEM certificates; correct it or unset it", file
            ) from None
    return made


def ffmpeg_options() -> dict[str, str]:
    """On Linux, PyAV's own FFmpeg looks for the system's certificates only where Red Hat keeps them."""
    stores = (*_LINUX_STORES, ssl.get_default_verify_paths().cafile) if sys.platform == "linux" else ()
    file = os.environ.get("SSL_CERT_FILE") or next((each for each in stores if each and Path(each).is_file()), None)
    return {"tls_verify": "1"} | ({"ca_file": file} if file else {})


def refusal(error: ssl.SSLCertVerificationError, host: str, port: int) -> str:
    cause = f"its certificate is not trusted ({str(getattr(error, 'verify_message', error)).rstrip('.')})"
    if getattr(error, "verify_code", None) in _WRONG_NAME:
        remedy = "use the name in the certificate as the host, through your hosts file if need be"
        return f"{cause}; {remedy}, or give the camera a certificate for {host}"
    fetch = f"openssl s_client -connect {f'[{host}]' if ':' in host else host}:{port} < {os.devnull}"
    return (
        f"{cause}; if the camera is yours, run `{fetch} | openssl x509 > camera.pem`, and set SSL_CERT_FILE=camera.pem"
    )


def refusal_of(address: str, timeout: float) -> str | None:
    """FFmpeg reports a bad certificate as an input error, so shake hands once more to learn what is wrong with it."""
    with suppress(OSError, ValueError):
        parts = urlsplit(address)
        if parts.scheme in _PORTS and parts.hostname:
            host, port = parts.hostname, parts.port or _PORTS[parts.scheme]
            try:
                with socket.create_connection((host, port), timeout) as plain:
                    context().wrap_socket(plain, server_hostname=host).close()
            except ssl.SSLCertVerificationError as error:
                return refusal(error, host, port)
    return None
