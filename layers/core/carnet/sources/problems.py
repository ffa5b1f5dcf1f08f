"""Problems with a source's attributes and audience that several checks report."""

from carnet.common.errors import quoted
from carnet.common.names import ATTRIBUTE
from carnet.common.problems import DataPath, Problem, Problems, suggestion
from carnet.common.templates import CALLER_VALUES
from carnet.common.text_checks import check_syntax
from carnet.sources.base import Source, TokenSource


def check_attribute_name(path: DataPath, name: str) -> Problems:
    yield from check_syntax(path, name, ATTRIBUTE, "an attribute's name")
    if name in CALLER_VALUES:
        yield Problem(path, f"${{{name}}} already has a meaning: choose another name for this attribute")


def unknown_attribute(path: DataPath, source_name: str, source: Source, name: str) -> Problem:
    declare = "declare it in the source's `attributes`"
    declared = source.attributes if isinstance(source, TokenSource) else {}
    by_claim = {pointer[1:]: attribute for attribute, pointer in declared.items()}
    if name in by_claim:
        fix = f"that claim is declared as {quoted(by_claim[name])}"
    else:
        fix = suggestion(name, source.attribute_names, otherwise=declare)
    if fix.startswith("use"):
        fix += f"; or {declare}"
    return Problem(path, f"the source {quoted(source_name)} has no attribute {quoted(name)}: {fix}")


def foreign_audience(path: DataPath, service: str) -> Problem:
    fix = "use an audience that only Carnet takes, such as carnet"
    return Problem(path, f"tokens meant for {service} would work here too: {fix}")
