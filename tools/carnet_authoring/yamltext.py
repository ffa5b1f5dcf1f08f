"""Writes YAML in which text stays text, whichever parser reads it."""

import re

import yaml

# PyYAML leaves bare some text that other parsers take for a number or a boolean: 09, 1e3, y.
_NOT_TEXT_TO_SOME = re.compile(r"[-+.]?\d|[yYnN]\Z")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True  # CloudFormation refuses them

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else "'" if _NOT_TEXT_TO_SOME.match(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1_000_000)
