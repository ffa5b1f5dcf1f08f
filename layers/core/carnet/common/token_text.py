"""A token as people store and paste it. The routes, the commands and the agent all unwrap it here."""

import re
from typing import BinaryIO

from carnet.common.limits import MAX_TOKEN
from carnet.common.redaction import JOIN_TOKEN_PREFIX
from carnet.common.schema import decode_text

# White space, quotes, a zero-width space, and a byte order mark, also as a header shows it: in Latin-1.
_WRAPPING = " \t\r\n\v\f\xa0\"'`\u2018\u2019\u201c\u201d\u200b\ufeff\xef\xbb\xbf"
_BEFORE = re.compile(rf"(?:[{_WRAPPING}]|authorization:|bearer\s)*+", re.IGNORECASE)

# What people give in place of a JWT. The first pattern that fits names the cause.
_MISTAKES = (
    (r"\0|\A[\ufffd\udcfe\udcff\xfe\xff]{2}", "it is UTF-16 or binary data: save it as UTF-8 text"),
    (r"\A[{\[]", "it is JSON: give only the field that holds the token"),
    (r"\A<", "it is HTML or XML: check the request that fetched it"),
    (r"\A-----BEGIN", "it is a PEM key or certificate: give the platform's token"),
    (rf"\A{JOIN_TOKEN_PREFIX}", "it is a join token, which is only evidence for a `join_token` attestor"),
    (r"\AZXlK", "it is encoded in base64 once more, as in a Kubernetes Secret: decode it"),
    (r"\A(?:\$|%\w+%)", "it is the name of a variable: give the variable's value"),
    (r"\A(?:\.{0,2}/|~/|@|file:)", "it is the name of a file: give what the file holds"),
    (r"\A(?:null|None|undefined)\Z", "it is an empty value: check the command that fetched it"),
    (r"\AeyJ[\w-]*+\.[\w-]++\.[\w-]++[\s,\"']++eyJ", "there are several tokens: give one"),
    (r"\A(?!eyJ).*?[\s=:\"']eyJ", "other text comes before it: give the token alone"),
    (r"\AeyJ.*?\s", "it has a line break or a space: give the token alone, on one line"),
    (r"\AeyJ.*?(?:\.\.\.|\u2026)", "it was shortened for display: copy all of it"),
    (r"\AeyJ[\w-]*+(?:\.[\w-]*+){4}\Z", "it is encrypted (a JWE): ask the platform for a signed token"),
    (r"\AeyJ[\w.-]*+[=+/]", "it has =, + or /, so it is base64 and not base64url"),
    (r"\AeyJ[\w-]*+(?:\.[\w-]*+){0,2}\Z", "a part is cut short or missing: copy all of it"),
    (r"\AeyJ[\w-]*+\.[\w-]++\.[\w-]++[^\w.-]", "other text comes after it: give the token alone"),
)


def bare_token(text: str) -> str:
    """The token without the quotes, `Bearer`, byte order mark or white space around it."""
    return _BEFORE.sub("", text, count=1).rstrip(_WRAPPING).strip()


def read_token_file(file: BinaryIO) -> str:
    """Of a very large file, it reads only enough to fail the size check."""
    return bare_token(decode_text(file.read(8 * MAX_TOKEN), errors="replace"))


def why_not_a_jwt(text: str) -> str:
    """For text that is known not to be a JWT. The answer never quotes it: it may be another secret."""
    causes = (cause for pattern, cause in _MISTAKES if re.search(pattern, text, re.ASCII | re.DOTALL))
    return next(causes, "a JWT is three base64url parts, joined by dots")
