"""Which URLs Carnet will call."""

import re
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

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


def is_inside_a_cluster(url: str) -> bool:
    """Whether this is the name that a Kubernetes API server has inside its own cluster, and nowhere else."""
    return re.fullmatch(r"https://kubernetes\.default\.svc\b.*", url) is not None


def plain_url(url: str) -> str:
    """Percent-encodes every character that a job's or a pod's settings would read as a variable."""
    return quote(url.rstrip("/"), safe="%/:@[]")


def discovery_issuer(issuers: list[str]) -> str | None:
    """The first issuer that is a URL."""
    return next((issuer for issuer in issuers if issuer.startswith(("https://", "http://"))), None)


def _scheme_and_host(url: str) -> tuple[str, str]:
    """Returns two empty strings for a URL that two parsers could read differently."""
    try:
        parts = urlsplit(url)
        plain = url.isascii() and url.isprintable() and not set(url) & set(" \\") and parts.port != 0
    except ValueError:
        return "", ""
    return (parts.scheme, parts.hostname or "") if plain and "@" not in parts.netloc else ("", "")
