"""Which URLs Carnet will call."""

from ipaddress import ip_address
from urllib.parse import urlsplit

DISCOVERY_PATH = "/.well-known/openid-configuration"


def is_secure(url: str) -> bool:
    """HTTPS, or HTTP that never leaves the machine."""
    scheme, host = _scheme_and_host(url)
    return bool(host) and (scheme == "https" or (scheme == "http" and is_loopback(url)))


def is_loopback(url: str) -> bool:
    host = _scheme_and_host(url)[1]
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def discovery_issuer(issuers: list[str]) -> str | None:
    """The first issuer that is a URL."""
    return next((issuer for issuer in issuers if issuer.startswith(("https://", "http://"))), None)


def _scheme_and_host(url: str) -> tuple[str, str]:
    """Both empty for a URL that two parsers could read differently."""
    try:
        parts = urlsplit(url)
        plain = url.isascii() and url.isprintable() and not set(url) & set(" \\") and parts.port != 0
    except ValueError:
        return "", ""
    return (parts.scheme, parts.hostname or "") if plain and "@" not in parts.netloc else ("", "")
