"""Prints the difference between two policies, and the result of an apply or a rollback."""

from collections import defaultdict

from carnet.api.schemas.admin import ApplyReply
from carnet_authoring.access import Access
from carnet_authoring.policy_diff import Difference
from carnet_cli.output import json_text, print_json, say, warn

_MAX_VALUE_LENGTH = 100
_LOSSES_SHOWN = 50


def print_difference(difference: Difference) -> None:
    _print_accesses("+", "gains", difference.gains, "green")
    _print_accesses("-", "loses", difference.loses, "red")
    for change in difference.changes:
        say(f"~ {change.path}: {_brief(change.before)} -> {_brief(change.after)}", colour="yellow")
    if difference.is_empty:
        say("No change in access or settings.")
    else:
        counts = len(difference.gains), len(difference.loses), count(len(difference.changes), "setting")
        say("{} gained, {} lost, {} changed".format(*counts))


def _print_accesses(sign: str, verb: str, accesses: list[Access], colour: str) -> None:
    by_caller = defaultdict(list)
    for access in accesses:
        by_caller[access.who].append(access)
    for caller, reached in by_caller.items():
        say(f"{sign} {caller}", colour=colour)
        for access in reached:
            say(f"    {verb} {_what(access)}")


def _what(access: Access) -> str:
    if access.ambiguous_with:
        return (
            f"the short name {access.identity}, if {access.ambiguous_with} matches it too: "
            f"it must ask for {access.full_name} in full, or gets ambiguous_identity"
        )
    return f"{access.full_name} ({f'{access.type} {access.target}'.strip()})"


def warn_of_short_names(losses: list[Access]) -> None:
    for access in losses[:_LOSSES_SHOWN]:
        warn(f"{access.who} loses {_what(access)}")
    if more := len(losses[_LOSSES_SHOWN:]):
        warn(f"and {more} more lose a short name: `carnet policy diff --against` lists them")


def print_applied(reply: ApplyReply, as_json: bool) -> None:
    if as_json:
        print_json(reply)
    elif not reply.changed:
        say(f"Version {reply.version} is in force already.")
    elif reply.previous is None:
        say(f"Version {reply.version} is in force.")
    else:
        say(f"Version {reply.version} is in force, in place of {reply.previous}.")
        say("Credentials that were already issued live until they expire.")


def _brief(value: object) -> str:
    text = "(none)" if value is None else json_text(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
