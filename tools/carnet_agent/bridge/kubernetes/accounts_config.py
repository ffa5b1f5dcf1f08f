"""The `--accounts` file: in which namespaces apps get service accounts, and with which roles.

Only the bridge reads it. The broker cannot change it.
"""

from pathlib import Path
from typing import Any, Literal

from carnet.common.durations import parse_duration
from carnet.common.errors import quoted
from carnet.common.names import DNS_LABEL
from carnet.common.problems import suggestion
from carnet.common.schema import Strict
from carnet_authoring import yaml_file


class BindingRule(Strict):
    """Gives one role to the apps that its selector matches."""

    selector: dict[str, str]  # every label must match; {} is every app
    role: str | None = None
    cluster_role: str | None = None
    namespaces: list[str] | None = None  # by default, all of the file's

    def covers(self, namespace: str, labels: dict[str, str]) -> bool:
        in_scope = self.namespaces is None or namespace in self.namespaces
        return in_scope and self.selector.items() <= labels.items()


class AccountsConfig(Strict):
    version: Literal[1]
    app_label: str
    namespaces: list[str]
    bindings: list[BindingRule] = []
    interval: str = "10s"


def load_accounts_config(path: Path) -> AccountsConfig:
    """Raises `InvalidFile`, which names the line of the mistake."""
    document = yaml_file.load(path, AccountsConfig)
    config = document.value
    try:
        if not parse_duration(config.interval):
            raise document.error(("interval",), "the least is 1s")
    except ValueError as error:
        raise document.error(("interval",), str(error)) from None
    if not config.namespaces:
        raise document.error(("namespaces",), "list at least one namespace")
    for index, namespace in enumerate(config.namespaces):
        if not DNS_LABEL.allows(namespace):
            raise document.error(("namespaces", index), f"{quoted(namespace)} must be {DNS_LABEL.hint}")
    raw: Any = document.root.value
    for index, binding in enumerate(config.bindings):
        if raw["bindings"].value[index].value["selector"].value == "":  # its labels are commented out
            raise document.error(("bindings", index, "selector"), "there is no label: write {} for every app")
        if (binding.role is None) == (binding.cluster_role is None):
            raise document.error(("bindings", index), "give one of role and cluster_role")
        if not (role := binding.role or binding.cluster_role) or set(role) & set("/%"):
            raise document.error(
                ("bindings", index), f"{quoted(role)} cannot name a role: give its bare name"
            )
        for namespace in binding.namespaces or []:
            if namespace not in config.namespaces:
                problem = f"{quoted(namespace)} is not in the file's namespaces"
                fix = suggestion(namespace, config.namespaces)
                raise document.error(("bindings", index, "namespaces"), f"{problem}: {fix}")
    return config
