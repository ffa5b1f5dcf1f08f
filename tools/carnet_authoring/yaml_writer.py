"""Writes YAML in which every parser reads a string as a string."""

import re

import yaml

# PyYAML does not quote some strings that other parsers read as a number or a boolean: 09, 1e3, y.
_NEEDS_QUOTES = re.compile(r"[-+.]?\d|[yYnN]\Z")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True  # CloudFormation refuses aliases

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else "'" if _NEEDS_QUOTES.match(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1_000_000)
