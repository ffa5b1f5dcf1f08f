"""The bases of our schemas, and the one way that untrusted JSON is decoded."""

import json
from typing import TypeVar, dataclass_transform

import msgspec

from carnet.common.errors import Code, Refusal, quoted
from carnet.common.limits import MAX_NESTING

T = TypeVar("T")

_QUOTE = ord('"')
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Strict(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """For what people and programs send to Carnet. An unknown field is an error."""


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Lenient(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """For replies and stored items. An unknown field is ignored, since a later release may add some."""


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Frozen(msgspec.Struct, frozen=True):
    """For values that never leave the process. A frozen dataclass would add a millisecond to each start."""


def described(text: str) -> msgspec.Meta:
    """Documents a field of a policy. `carnet policy schema` gives the text to editors."""
    return msgspec.Meta(description=text)


def decode_json(data: bytes, schema: type[T], code: Code, what: str) -> T:
    """Decode `data`, or refuse it with `code` and a message about `what` it should have been."""
    if _too_deep(data):
        raise Refusal(code, f"{what} nests more than {MAX_NESTING} levels deep")
    try:
        return msgspec.json.decode(data, type=schema)
    except msgspec.ValidationError as error:
        raise Refusal(code, f"{what} has the wrong shape: {quoted(str(error))[1:-1]}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Refusal(code, f"{what} is not valid JSON") from None


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, as editors and PowerShell save text."""
    return data.decode(json.detect_encoding(data), errors)


def decode_document(data: bytes, schema: type[T], code: Code, what: str) -> T:
    """As `decode_json`, for a file that someone may have saved or published by hand."""
    try:
        text = decode_text(data).lstrip("\ufeff")
    except UnicodeDecodeError:
        raise Refusal(code, f"{what} is not valid JSON: it is not UTF-8 text") from None
    if text.lstrip().startswith("<"):
        raise Refusal(code, f"{what} is not valid JSON: it is HTML or XML")
    if text.lstrip().startswith("-----BEGIN"):
        raise Refusal(code, f"{what} is not valid JSON: it is PEM")
    return decode_json(text.encode(), schema, code, what)


def _too_deep(data: bytes) -> bool:
    """Counts the brackets that are outside strings. msgspec has no limit of its own for nesting."""
    if data.count(b"[") + data.count(b"{") <= MAX_NESTING:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    depth, in_text = 0, False
    for mark in unescaped.translate(None, _ALL_BUT_MARKS).replace(b'""', b""):
        if mark == _QUOTE:
            in_text = not in_text
        elif not in_text:
            depth += 1 if mark in b"[{" else -1
            if depth > MAX_NESTING:
                return True
    return False
