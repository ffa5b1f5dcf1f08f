"""Makes the first key at deploy, rotates and repairs on a schedule, and changes keys for operators."""

import time
from typing import Annotated, Any

import msgspec

from carnet.api.schemas.keys import Done, EnsureRoot, Failed, ListKeys, Maintain, Revoke, Rotate
from carnet.common.errors import Failure, Unavailable
from carnet.common.limits import DAY, HOUR
from carnet.keys import custom_resource
from carnet.keys.kms import KmsKeyring
from carnet.keys.public_url import fetch_public
from carnet.keys.rotation import Rotation
from carnet.keys.schedule import RotationSchedule
from carnet.keys.store import KeyringStore
from carnet.runtime.settings import Settings, from_environment
from carnet.runtime.telemetry import publish_metrics
from carnet.storage.bucket import Bucket
from carnet.storage.table import Table


class KeysSettings(Settings, frozen=True, kw_only=True):
    signer_role_arn: str
    keys_role_arn: str
    rotation_days: Annotated[float, msgspec.Meta(gt=0)] = 30
    prepublication_hours: Annotated[float, msgspec.Meta(ge=0)] = 24
    aws_timeout: float = 3  # no SDK is waiting on this function


settings = from_environment(KeysSettings)
schedule = RotationSchedule(int(settings.rotation_days * DAY), int(settings.prepublication_hours * HOUR))
store = KeyringStore(
    Table(settings.table, settings.aws_timeout),
    Bucket(settings.bucket, settings.aws_timeout),
    settings.issuer,
)
# The table names the keyring, so that a stack which adopts the table adopts its keys.
kms = KmsKeyring(settings.table, settings.signer_role_arn, settings.keys_role_arn, settings.aws_timeout)


def handler(event: dict[str, Any], context: Any) -> Any:
    run = Rotation(store, kms, fetch_public, schedule, int(time.time()))
    if "RequestType" in event:
        seconds_left = context.get_remaining_time_in_millis() / 1000
        return custom_resource.answer(event, seconds_left, lambda: _deploy(run, event))
    action = msgspec.convert(event, Maintain | ListKeys | Rotate | Revoke | EnsureRoot)
    if isinstance(action, Maintain):
        return _maintain(run)
    return msgspec.to_builtins(_for_operator(run, action))


def _deploy(run: Rotation, event: dict[str, Any]) -> None:
    new, old = event["ResourceProperties"], event.get("OldResourceProperties", {})
    run.warnings.clear()
    # Rolling back an allowed change is an update from the properties that allowed it.
    may_change, may_go_back = (properties.get("AllowIssuerChange") == "true" for properties in (new, old))
    run.deploy(new["Issuer"], may_change=may_change, may_go_back=may_go_back)
    _publish_lateness(run)  # its alarm takes silence for a fault, and the schedule may be an hour off
    _fail_on_warnings(run)


def _maintain(run: Rotation) -> None:
    try:
        run.maintain()
    finally:
        _publish_lateness(run)
    _fail_on_warnings(run)


def _publish_lateness(run: Rotation) -> None:
    publish_metrics(settings.stack, {"RotationOverdueSeconds": run.listing().overdue_seconds})


def _for_operator(run: Rotation, action: ListKeys | Rotate | Revoke | EnsureRoot) -> Done | Failed:
    try:
        match action:
            case Rotate(request):
                run.rotate(request.kind, emergency=request.emergency)
            case Revoke(request):
                run.revoke(request.kid)
            case EnsureRoot(trust_domain):
                run.ensure_root(trust_domain)
        return Done(run.listing())
    except Failure as failure:
        return Failed(failure.code.value, failure.message, failure.detail)


def _fail_on_warnings(run: Rotation) -> None:
    if run.warnings:
        raise Unavailable(". ".join(dict.fromkeys(run.warnings)))
