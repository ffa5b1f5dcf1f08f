"""The file that says where apps get accounts, and which roles. The broker has no say in it."""

from pathlib import Path
from typing import Any, Literal

from carnet.common.durations import parse_duration
from carnet.common.errors import quoted
from carnet.common.names import DNS_LABEL
from carnet.common.problems import suggestion
from carnet.common.schema import Strict
from carnet_authoring import yamlfile


class Binding(Strict):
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
    bindings: list[Binding] = []
    interval: str = "10s"


def load_accounts_config(path: Path) -> AccountsConfig:
    document = yamlfile.load(path, AccountsConfig)
    config = document.value
    try:
        if not parse_duration(config.interval):
            raise document.error(("interval",), "the least is 1s")
    except ValueError as error:
        raise document.error(("interval",), str(error)) from None
    if not config.namespaces:
        raise document.error(("namespaces",), "list at least one namespace")
    for at, namespace in enumerate(config.namespaces):
        if not DNS_LABEL.allows(namespace):
            raise document.error(("namespaces", at), f"{quoted(namespace)} must be {DNS_LABEL.hint}")
    for at, binding in enumerate(config.bindings):
        written: Any = document.root.value
        if written["bindings"].value[at].value["selector"].value == "":  # its labels are commented out
            raise document.error(("bindings", at, "selector"), "there is no label: write {} for every app")
        if (binding.role is None) == (binding.cluster_role is None):
            raise document.error(("bindings", at), "give one of role and cluster_role")
        if not (role := binding.role or binding.cluster_role) or set(role) & set("/%"):
            raise document.error(("bindings", at), f"{quoted(role)} cannot name a role: give its bare name")
        for namespace in binding.namespaces or []:
            if namespace not in config.namespaces:
                problem = f"{quoted(namespace)} is not in the file's namespaces"
                fix = suggestion(namespace, config.namespaces)
                raise document.error(("bindings", at, "namespaces"), f"{problem}: {fix}")
    return config
