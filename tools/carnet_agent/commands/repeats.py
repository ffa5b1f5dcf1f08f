"""An option that takes one value may not be given two. Both parsers would silently keep the last."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from copy import copy
from typing import Any

from carnet_agent.commands.failures import Misuse


def _require_one_value(option: str, values: Sequence[object]) -> None:
    if any(value != values[0] for value in values):
        raise Misuse(f"{option} takes one value, and was given different ones: give it once")


class StoreOnce(Action):
    """Takes the place of argparse's `store` action."""

    _given: tuple[object, ...] = ()

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: object, option_string: str | None = None
    ) -> None:
        self._given = (*self._given, values)
        _require_one_value(option_string or self.dest, self._given)
        setattr(namespace, self.dest, values)


def refuse_repeats(command: Any, arguments: list[str]) -> None:
    """For a tree of Typer's commands. An option that a group and its command both have counts as one."""
    given: dict[str, list[object]] = {}
    while command is not None:
        # The command's own parser reads the arguments, on a copy whose options keep every value.
        trial = copy(command)
        trial.params = [copy(parameter) for parameter in command.params]
        single = [one for one in trial.params if one.param_type_name == "option" and not one.multiple]
        for option in single:
            option.multiple = True
        context = trial.context_class(trial, resilient_parsing=True, **trial.context_settings)
        values, rest, _ = trial.make_parser(context).parse_args(list(arguments))
        for option in single:
            name = max(option.opts, key=len)
            given.setdefault(name, []).extend(values.get(option.name, ()))
            _require_one_value(name, given[name])
        command = getattr(command, "commands", {}).get(rest[0]) if rest else None
        arguments = rest[1:]
