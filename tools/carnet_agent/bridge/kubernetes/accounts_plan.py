"""Works out which service accounts and RoleBindings of one namespace to create, repair or delete."""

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
# Marks an object as the bridge's. It holds the object's namespace and name, so a copy does not count.
OWNER_ANNOTATION = "generated.carnet/made-as"

Fields = dict[str, Any]  # an object's fields other than its metadata


class RoleBinding(Named):
    role_ref: dict[str, str] = {}
    subjects: list[dict[str, str]] = []


class NamespaceObjects(NamedTuple):
    accounts: list[Named]
    bindings: list[RoleBinding]
    controllers: list[Controller]
    list_unfinished_pods: Callable[[], list[PodOutline]]  # called only if something may be deleted


class ApiWrite(NamedTuple):
    method: str
    path: str
    body: dict[str, Any]


class App(NamedTuple):
    account: str
    labels: dict[str, str]


@dataclass
class AccountsPlan:
    namespace: str
    writes: list[ApiWrite] = field(default_factory=list)
    name_conflicts: list[str] = field(default_factory=list)  # needed names that other owners' objects have

    def owns(self, found: Metadata) -> bool:
        return (found.annotations or {}).get(OWNER_ANNOTATION) == f"{self.namespace}/{found.name}"

    def ensure(self, collection: str, name: str, found: Named | None, fields: Fields) -> None:
        """Adds the writes that create or repair one object, unless it has another owner."""
        if found is None:
            annotations = {OWNER_ANNOTATION: f"{self.namespace}/{name}"}
            body = {"metadata": {"name": name, "labels": LABELS, "annotations": annotations}, **fields}
            self.writes.append(ApiWrite("POST", collection.format(self.namespace), body))
        elif not self.owns(found.metadata):
            self.name_conflicts.append(name)
        elif isinstance(found, RoleBinding) and found.role_ref != fields["roleRef"]:
            # Kubernetes does not allow a change of `roleRef`.
            self.remove(collection, found.metadata)
            self.ensure(collection, name, None, fields)
        elif not _is_up_to_date(found, fields):
            metadata = {"resourceVersion": found.metadata.resource_version, "labels": LABELS}
            self.writes.append(
                ApiWrite("PATCH", self._path(collection, name), {"metadata": metadata, **fields})
            )

    def remove(self, collection: str, found: Metadata) -> None:
        preconditions = {"uid": found.uid, "resourceVersion": found.resource_version}
        self.writes.append(
            ApiWrite("DELETE", self._path(collection, found.name), {"preconditions": preconditions})
        )

    def _path(self, collection: str, name: str) -> str:
        return f"{collection.format(self.namespace)}/{quote(name, safe=':')}"


def plan_accounts(config: AccountsConfig, namespace: str, existing: NamespaceObjects) -> AccountsPlan:
    plan = AccountsPlan(namespace)
    accounts = {account.metadata.name: account for account in existing.accounts}
    bindings = {binding.metadata.name: binding for binding in existing.bindings}
    foreign = {name for name, account in accounts.items() if not plan.owns(account.metadata)}

    def bindings_for(apps: list[App]) -> dict[str, Fields]:
        return dict(
            one for app in apps if app.account not in foreign for one in _bindings(config, namespace, app)
        )

    apps = [
        App(account_name(app), controller.labels)
        for controller in existing.controllers
        if (app := app_of(controller.labels, controller.annotations, config.app_label))
    ]
    for name in dict.fromkeys(app.account for app in apps):
        plan.ensure(ACCOUNTS, name, accounts.pop(name, None), {})
    for name, fields in bindings_for(apps).items():
        plan.ensure(BINDINGS, name, bindings.pop(name, None), fields)

    unneeded_accounts = [account for name, account in accounts.items() if name not in foreign]
    unneeded_bindings = [binding for binding in bindings.values() if plan.owns(binding.metadata)]
    if unneeded_accounts or unneeded_bindings:
        # A pod outlives its Deployment by its grace period. It keeps the roles it has, and gets no new ones.
        pods = existing.list_unfinished_pods()
        pod_bindings = bindings_for(
            [App(pod.spec.service_account_name, pod.metadata.labels or {}) for pod in pods]
        )
        templates = [controller.spec.template for controller in existing.controllers]
        in_use = {user.spec.service_account_name for user in pods + templates}
        for binding in unneeded_bindings:
            if binding.metadata.name not in pod_bindings or not _is_up_to_date(
                binding, pod_bindings[binding.metadata.name]
            ):
                plan.remove(BINDINGS, binding.metadata)
        for account in unneeded_accounts:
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


def _is_up_to_date(found: Named, fields: Fields) -> bool:
    """Ignores labels and fields that others add, such as OpenShift's pull secrets."""
    actual = {"roleRef": found.role_ref, "subjects": found.subjects} if isinstance(found, RoleBinding) else {}
    return actual == fields and LABELS.items() <= (found.metadata.labels or {}).items()
