"""An account for each app. The webhook names it and the bridge makes it, so both ask here."""

import hashlib

from carnet.admission.changes import Changes
from carnet.admission.objects import Controller
from carnet.common.errors import quoted
from carnet.common.names import DNS_NAME

KEEP_ACCOUNT = "carnet/keep-account"


def account_name(app: str) -> str:
    """A label's value may hold capitals and `_`, and a name may not. The two forms never meet."""
    plain = f"app-{app}"
    return plain if DNS_NAME.allows(plain) else f"app.{hashlib.sha256(app.encode()).hexdigest()[:32]}"


def app_of(labels: dict[str, str], annotations: dict[str, str], app_label: str) -> str | None:
    return None if annotations.get(KEEP_ACCOUNT) == "true" else labels.get(app_label) or None


def give_account(controller: Controller, app_label: str) -> Changes:
    changes = Changes()
    app = app_of(controller.labels, controller.annotations, app_label)
    current = controller.spec.template.spec.service_account_name
    if app and current != (account := account_name(app)):
        changes.add("/spec/template/spec/serviceAccountName", account)
        if current not in ("", "default"):
            changes.warnings.append(
                f"the service account {account} replaces {quoted(current)}; "
                f'the annotation {KEEP_ACCOUNT}: "true" prevents that'
            )
    return changes
