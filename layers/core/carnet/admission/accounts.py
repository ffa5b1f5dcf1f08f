"""A service account for each app. The webhook and the bridge both get its name from here."""

import hashlib

from carnet.admission.changes import Changes
from carnet.admission.objects import Controller
from carnet.common.errors import quoted
from carnet.common.names import DNS_NAME

KEEP_ACCOUNT = "carnet/keep-account"


def account_name(app: str) -> str:
    """`app-NAME`, or `app.HASH` if the label's value is not legal in a name. The two can never be equal."""
    plain = f"app-{app}"
    return plain if DNS_NAME.allows(plain) else f"app.{hashlib.sha256(app.encode()).hexdigest()[:32]}"


def app_of(labels: dict[str, str], annotations: dict[str, str], app_label: str) -> str | None:
    return None if annotations.get(KEEP_ACCOUNT) == "true" else labels.get(app_label) or None


def patch_account(controller: Controller, app_label: str) -> Changes:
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
