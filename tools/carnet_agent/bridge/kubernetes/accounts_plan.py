"""From what one namespace holds to the writes that it needs. No I/O."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

from carnet.admission.accounts import account_name, app_of
from carnet.admission.objects import Controller, Metadata, Named, PodOutline
from carnet_agent.bridge.kubernetes.accounts_config import AccountsConfig

ACCOUNTS = "/api/v1/namespaces/{}/serviceaccounts"
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings"
LABELS = {"app.kubernetes.io/managed-by": "carnet"}
# Our mark holds the object's own namespace and name, so that someone's copy of it is not ours.
MADE_AS = "generated.carnet/made-as"

Fields = dict[str, Any]  # of an object, besides its metadata


class RoleBinding(Named):
    role_ref: dict[str, str] = {}
    subjects: list[dict[str, str]] = []


class Holdings(NamedTuple):
    accounts: list[Named]
    bindings: list[RoleBinding]
    controllers: list[Controller]
    pods: Callable[[], list[PodOutline]]  # the unfinished ones; asked for only before a removal


class Write(NamedTuple):
    method: str
    path: str
    body: dict[str, Any]


class App(NamedTuple):
    account: str
    labels: dict[str, str]


@dataclass
class Plan:
    namespace: str
    writes: list[Write] = field(default_factory=list)
    in_the_way: list[str] = field(default_factory=list)  # they have a name that we need, and are not ours

    def owns(self, found: Metadata) -> bool:
        return (found.annotations or {}).get(MADE_AS) == f"{self.namespace}/{found.name}"

    def ensure(self, collection: str, name: str, found: Named | None, fields: Fields) -> None:
        if found is None:
            mark = {MADE_AS: f"{self.namespace}/{name}"}
            body = {"metadata": {"name": name, "labels": LABELS, "annotations": mark}, **fields}
            self.writes.append(Write("POST", collection.format(self.namespace), body))
        elif not self.owns(found.metadata):
            self.in_the_way.append(name)
        elif isinstance(found, RoleBinding) and found.role_ref != fields["roleRef"]:  # it cannot be changed
            self.remove(collection, found.metadata)
            self.ensure(collection, name, None, fields)
        elif not _is_intact(found, fields):
            metadata = {"resourceVersion": found.metadata.resource_version, "labels": LABELS}
            self.writes.append(Write("PATCH", self._path(collection, name), {"metadata": metadata, **fields}))

    def remove(self, collection: str, found: Metadata) -> None:
        as_read = {"uid": found.uid, "resourceVersion": found.resource_version}
        self.writes.append(Write("DELETE", self._path(collection, found.name), {"preconditions": as_read}))

    def _path(self, collection: str, name: str) -> str:
        return f"{collection.format(self.namespace)}/{quote(name, safe=':')}"


def plan_accounts(config: AccountsConfig, namespace: str, holdings: Holdings) -> Plan:
    plan = Plan(namespace)
    accounts = {account.metadata.name: account for account in holdings.accounts}
    bindings = {binding.metadata.name: binding for binding in holdings.bindings}
    foreign = {name for name, account in accounts.items() if not plan.owns(account.metadata)}

    def bindings_for(apps: list[App]) -> dict[str, Fields]:
        return dict(
            one for app in apps if app.account not in foreign for one in _bindings(config, namespace, app)
        )

    apps = [
        App(account_name(app), controller.labels)
        for controller in holdings.controllers
        if (app := app_of(controller.labels, controller.annotations, config.app_label))
    ]
    for name in dict.fromkeys(app.account for app in apps):
        plan.ensure(ACCOUNTS, name, accounts.pop(name, None), {})
    for name, fields in bindings_for(apps).items():
        plan.ensure(BINDINGS, name, bindings.pop(name, None), fields)

    spare_accounts = [account for name, account in accounts.items() if name not in foreign]
    spare_bindings = [binding for binding in bindings.values() if plan.owns(binding.metadata)]
    if spare_accounts or spare_bindings:
        # A pod outlives its Deployment by its grace period. It keeps what it had, and gains nothing.
        pods = holdings.pods()
        kept = bindings_for([App(pod.spec.service_account_name, pod.metadata.labels or {}) for pod in pods])
        templates = [controller.spec.template for controller in holdings.controllers]
        in_use = {user.spec.service_account_name for user in pods + templates}
        for binding in spare_bindings:
            if binding.metadata.name not in kept or not _is_intact(binding, kept[binding.metadata.name]):
                plan.remove(BINDINGS, binding.metadata)
        for account in spare_accounts:
            if account.metadata.name not in in_use:
                plan.remove(ACCOUNTS, account.metadata)
    return plan


def _bindings(config: AccountsConfig, namespace: str, app: App) -> Iterator[tuple[str, Fields]]:
    subjects = [{"kind": "ServiceAccount", "name": app.account, "namespace": namespace}]
    for binding in config.bindings:
        if binding.covers(namespace, app.labels):
            kind, role = ("Role", binding.role) if binding.role else ("ClusterRole", binding.cluster_role)
            reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role}
            yield f"carnet:{app.account}:{kind.lower()}:{role}", {"roleRef": reference, "subjects": subjects}


def _is_intact(found: Named, fields: Fields) -> bool:
    """Labels and fields that others add, such as OpenShift's pull secrets, are no drift."""
    held = {"roleRef": found.role_ref, "subjects": found.subjects} if isinstance(found, RoleBinding) else {}
    return held == fields and LABELS.items() <= (found.metadata.labels or {}).items()
