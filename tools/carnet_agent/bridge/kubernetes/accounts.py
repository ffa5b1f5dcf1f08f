"""Creates, repairs and deletes the service account and RoleBindings of each app."""

import logging

from carnet.admission.objects import Controller, Named, PodOutline
from carnet.common.durations import parse_duration
from carnet_agent.bridge.kubernetes.accounts_config import AccountsConfig
from carnet_agent.bridge.kubernetes.accounts_plan import (
    ACCOUNTS,
    BINDINGS,
    ApiWrite,
    NamespaceObjects,
    RoleBinding,
    plan_accounts,
)
from carnet_agent.bridge.kubernetes.api import KubernetesApi, KubernetesRefused
from carnet_agent.bridge.kubernetes.cluster import FINAL_PHASES
from carnet_agent.bridge.service import RepeatedTask

CONTROLLERS = (
    "/apis/apps/v1/namespaces/{}/deployments",
    "/apis/apps/v1/namespaces/{}/statefulsets",
    "/apis/batch/v1/namespaces/{}/jobs",
)
_UNFINISHED_PODS = ",".join(f"status.phase!={phase}" for phase in FINAL_PHASES)
_CONFLICT_REASONS = ("AlreadyExists", "Conflict")  # another writer was first; the next pass reads again

log = logging.getLogger("carnet")


class AccountReconciler:
    def __init__(self, api: KubernetesApi, config: AccountsConfig) -> None:
        self._api, self._config = api, config
        self._logged_problems: dict[str, list[str]] = {}

    @property
    def task(self) -> RepeatedTask:
        return RepeatedTask(self.reconcile, parse_duration(self._config.interval))

    def reconcile(self) -> None:
        """Makes one pass over the namespaces. It logs a refused read or write, and goes on to the next."""
        for namespace in dict.fromkeys(self._config.namespaces):
            try:
                plan = plan_accounts(self._config, namespace, self._read(namespace))
            except KubernetesRefused as refusal:
                problems = [str(refusal)]
            else:
                problems = [
                    f"{name} was not created by the bridge, and is left unchanged"
                    for name in plan.name_conflicts
                ]
                problems += filter(None, map(self._write, plan.writes))
            if problems and problems != self._logged_problems.get(namespace):
                log.warning("accounts in %s: %s (1 of %d problems)", namespace, problems[0], len(problems))
            self._logged_problems[namespace] = problems

    def _read(self, namespace: str) -> NamespaceObjects:
        """Reads apps after accounts, so an account that another bridge has just made does not look unused."""
        list_all = self._api.list_all
        return NamespaceObjects(
            accounts=list(list_all(ACCOUNTS.format(namespace), Named)),
            bindings=list(list_all(BINDINGS.format(namespace), RoleBinding)),
            controllers=[one for path in CONTROLLERS for one in list_all(path.format(namespace), Controller)],
            list_unfinished_pods=lambda: list(
                list_all(f"/api/v1/namespaces/{namespace}/pods", PodOutline, fieldSelector=_UNFINISHED_PODS)
            ),
        )

    def _write(self, write: ApiWrite) -> str | None:
        """Returns the problem to log, if there is one."""
        try:
            self._api.write(*write)
        except KubernetesRefused as refusal:
            gone = write.method == "DELETE" and refusal.reason == "NotFound"
            return None if gone or refusal.reason in _CONFLICT_REASONS else str(refusal)
        created = f"/{write.body['metadata']['name']}" if write.method == "POST" else ""
        log.info("%s %s%s", write.method, write.path, created)
        return None
