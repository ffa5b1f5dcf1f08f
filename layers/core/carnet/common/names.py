"""The syntax of names. The same patterns check fixed text at load, and rendered text in a request."""

import re
from dataclasses import dataclass

MAX_SPIFFE_ID = 2048
RESERVED_ROOT = "spire"  # agents live under it, so no workload may


@dataclass(frozen=True, slots=True)
class Syntax:
    """A pattern for a whole text, and the words that describe it in a message."""

    pattern: re.Pattern[str]
    hint: str

    def allows(self, text: str) -> bool:
        return self.pattern.fullmatch(text) is not None


def syntax(pattern: str, hint: str) -> Syntax:
    return Syntax(re.compile(pattern, re.DOTALL), hint)


_LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"

ANY_TEXT = syntax(".*", "any text")
TRUST_DOMAIN = syntax("[a-z0-9._-]{1,255}", "1 to 255 lower-case letters, digits and . _ -")
SEGMENT = syntax(r"(?!\.\.?\Z)[a-zA-Z0-9._-]+", "letters, digits and . _ -, but not . or .. alone")
NAME = syntax("[a-zA-Z0-9_-]{1,128}", "1 to 128 letters, digits, _ and -")
ATTRIBUTE = syntax("[a-zA-Z0-9_.-]{1,128}", "1 to 128 letters, digits and _ . -")
DNS_LABEL = syntax(_LABEL, "one DNS label: up to 63 lower-case letters, digits and inner -")
DNS_NAME = syntax(
    rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*", "a lower-case DNS name of up to 253 characters, 63 a label"
)


def spiffe_id(trust_domain: str, *path: str) -> str:
    return "/".join((f"spiffe://{trust_domain}", *path))


def split_spiffe_id(text: str) -> tuple[str, str] | None:
    """The trust domain and the path (from its `/`) of a legal SPIFFE ID."""
    if not text.startswith("spiffe://") or len(text) > MAX_SPIFFE_ID:
        return None
    domain, *segments = text.removeprefix("spiffe://").split("/")
    if not TRUST_DOMAIN.allows(domain) or not all(map(SEGMENT.allows, segments)):
        return None
    return domain, "".join(f"/{segment}" for segment in segments)
