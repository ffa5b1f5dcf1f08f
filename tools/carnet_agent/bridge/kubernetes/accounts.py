"""Keeps a service account and its RoleBindings for each app."""

import logging
import time

from carnet.admission.objects import Controller, Named, PodOutline
from carnet.common.durations import parse_duration
from carnet_agent.bridge.kubernetes.accounts_config import AccountsConfig
from carnet_agent.bridge.kubernetes.accounts_plan import (
    ACCOUNTS,
    BINDINGS,
    Holdings,
    RoleBinding,
    Write,
    plan_accounts,
)
from carnet_agent.bridge.kubernetes.api import Api, Rejected
from carnet_agent.bridge.kubernetes.pods import FINAL_PHASES

CONTROLLERS = (
    "/apis/apps/v1/namespaces/{}/deployments",
    "/apis/apps/v1/namespaces/{}/statefulsets",
    "/apis/batch/v1/namespaces/{}/jobs",
)
_UNFINISHED = ",".join(f"status.phase!={phase}" for phase in FINAL_PHASES)
_ANOTHER_WRITER = ("AlreadyExists", "Conflict")  # such as a second bridge; the next pass looks again

log = logging.getLogger("carnet")


class AccountKeeper:
    def __init__(self, api: Api, config: AccountsConfig) -> None:
        self._api, self._config = api, config
        self._logged: dict[str, list[str]] = {}

    def chore(self) -> None:
        self.keep()
        time.sleep(parse_duration(self._config.interval))

    def keep(self) -> None:
        """One pass. A refusal in one namespace, or of one object, holds up no other."""
        for namespace in dict.fromkeys(self._config.namespaces):
            try:
                plan = plan_accounts(self._config, namespace, self._read(namespace))
            except Rejected as rejection:
                problems = [str(rejection)]
            else:
                problems = [f"{name} is not the bridge's own, and is left alone" for name in plan.in_the_way]
                problems += filter(None, map(self._write, plan.writes))
            if problems and problems != self._logged.get(namespace):
                log.warning("accounts in %s: %s (1 of %d problems)", namespace, problems[0], len(problems))
            self._logged[namespace] = problems

    def _read(self, namespace: str) -> Holdings:
        """Apps come last: an account that another bridge has just made must not look spare."""
        each = self._api.each
        return Holdings(
            accounts=list(each(ACCOUNTS.format(namespace), Named)),
            bindings=list(each(BINDINGS.format(namespace), RoleBinding)),
            controllers=[one for path in CONTROLLERS for one in each(path.format(namespace), Controller)],
            pods=lambda: list(
                each(f"/api/v1/namespaces/{namespace}/pods", PodOutline, fieldSelector=_UNFINISHED)
            ),
        )

    def _write(self, write: Write) -> str | None:
        """What went wrong, if anything did."""
        try:
            self._api.write(*write)
        except Rejected as rejection:
            gone = write.method == "DELETE" and rejection.reason == "NotFound"
            return None if gone or rejection.reason in _ANOTHER_WRITER else str(rejection)
        created = f"/{write.body['metadata']['name']}" if write.method == "POST" else ""
        log.info("%s %s%s", write.method, write.path, created)
        return None
