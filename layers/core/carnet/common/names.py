"""What is legal where. The same syntaxes judge fixed text at load and rendered text in a request."""

import re
from dataclasses import dataclass

MAX_SPIFFE_ID = 2048
_SUBJECT_LIMITS = {"gcp": ("Google", 127), "azure": ("Entra", 600)}
RESERVED_ROOT = "spire"  # agents live under it, so no workload may


@dataclass(frozen=True, slots=True)
class Syntax:
    pattern: re.Pattern[str]
    hint: str

    def allows(self, text: str) -> bool:
        return self.pattern.fullmatch(text) is not None


def _syntax(pattern: str, hint: str) -> Syntax:
    return Syntax(re.compile(pattern, re.DOTALL), hint)


_IAM = "[a-zA-Z0-9_+=,.@-]"
_LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"

ANY_TEXT = _syntax(".*", "any text")
TRUST_DOMAIN = _syntax("[a-z0-9._-]{1,255}", "1 to 255 lower-case letters, digits and . _ -")
SEGMENT = _syntax(r"(?!\.\.?\Z)[a-zA-Z0-9._-]+", "letters, digits and . _ -, but not . or .. alone")
NAME = _syntax("[a-zA-Z0-9_-]{1,128}", "1 to 128 letters, digits, _ and -")
ROLE_NAME = _syntax(f"{_IAM}{{1,64}}", "1 to 64 letters, digits and _ + = , . @ -")
SOURCE_IDENTITY = _syntax(f"{_IAM}{{2,64}}", "2 to 64 letters, digits and _ + = , . @ -")
TAG_KEY = _syntax(
    r"(?![aA][wW][sS]:)[\w .:/=+@-]{1,128}", "1 to 128 letters, digits, spaces and _ . : / = + - @"
)
TAG_VALUE = _syntax(r"[\w .:/=+@-]{0,256}", "up to 256 letters, digits, spaces and _ . : / = + - @")
GOOGLE_ACCOUNT_PART = _syntax("[a-z0-9-]+", "lower-case letters, digits and -")
GOOGLE_ACCOUNT_NAME = _syntax(
    "[a-z][a-z0-9-]{4,28}[a-z0-9]",
    "6 to 30 lower-case letters, digits and -, from a letter and not ending in -",
)
DNS_LABEL = _syntax(_LABEL, "one DNS label: up to 63 lower-case letters, digits and inner -")
DNS_NAME = _syntax(
    rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*", "a lower-case DNS name of up to 253 characters, 63 a label"
)


def subject_limit(identity_type: str) -> tuple[str, int]:
    """Who limits the length of such an identity's subject, and to how many bytes."""
    return _SUBJECT_LIMITS.get(identity_type, ("SPIFFE", MAX_SPIFFE_ID))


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
