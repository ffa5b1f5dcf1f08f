"""Load-time checks on one piece of text in a policy."""

from carnet.common import names
from carnet.common.errors import quoted
from carnet.common.names import Syntax
from carnet.common.problems import NULLS, DataPath, Problem, Problems
from carnet.common.urls import is_secure

NOT_FILLED = "${...} is not filled in here: write the value out"
_CURLY_QUOTES = ("\u2018", "\u201c", "\u201e")


def check_syntax(path: DataPath, text: str, legal: Syntax, what: str) -> Problems:
    if "${" in text:
        yield Problem(path, NOT_FILLED)
    elif not legal.allows(text):
        yield Problem(path, f"{quoted(text)} is not {what}: use {legal.hint}")


def check_exact(path: DataPath, text: str) -> Problems:
    """For text that is compared exactly, where a stray character would be hard to see."""
    if not text:
        yield Problem(path, "this is empty: give it a value")
    elif "${" in text:
        yield Problem(path, NOT_FILLED)
    elif message := stray_character(text):
        yield Problem(path, message)


def stray_character(text: str) -> str | None:
    if text != text.strip() or not text.isprintable():
        return f"{quoted(text)} has a stray space or an invisible character: remove it"
    if text.startswith(_CURLY_QUOTES):
        return f"{quoted(text)} is in curly quotes, which YAML takes for text: use straight ones"
    if text in NULLS:
        return f"{text} is plain text here, and does not mean missing: give the value that you mean"
    return None


def check_url(path: DataPath, url: str) -> Problems:
    if "${" in url:
        yield Problem(path, NOT_FILLED)
    elif not is_secure(url):
        fix = "use an https:// URL (http:// only on loopback), with no user name or space in it"
        shown = quoted(url) if "@" not in url else "this URL"  # it may hold a password
        yield Problem(path, f"Carnet will not call {shown}: {fix}")


def check_trust_domain(path: DataPath, domain: str) -> Problems:
    bare = domain.strip().lower().removeprefix("spiffe://").rstrip("/")
    if bare != domain and names.TRUST_DOMAIN.allows(bare):
        yield Problem(path, f"{quoted(domain)} is not a trust domain: write {quoted(bare)}")
    else:
        yield from check_syntax(path, domain, names.TRUST_DOMAIN, "a trust domain")
