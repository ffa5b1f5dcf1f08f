"""The broker calls behind `carnet policy diff`, `apply` and `rollback`."""

import msgspec

from carnet.api import routes
from carnet.api.schemas.admin import ApplyReply, ApplyRequest
from carnet.common.errors import Code
from carnet.common.limits import MAX_POLICY_UPLOAD, MIB
from carnet.policy.compiled import pack
from carnet.policy.index import PolicyIndex
from carnet_agent.commands.failures import CommandError
from carnet_authoring.policy_file import PolicyFile
from carnet_cli.operator import BrokerError, Operator


def policy_in_force(operator: Operator) -> PolicyIndex | None:
    """Returns None if no policy has been applied."""
    try:
        return operator.policy_index()
    except BrokerError as error:
        if error.code != Code.NO_POLICY:
            raise
        return None


def rollback_target(operator: Operator, to: str | None) -> str | None:
    """`to` if it is given, or else the previous version, if there is one."""
    history = operator.call(routes.GET_POLICY).history
    return to or next((applied.version for applied in history[1:]), None)


def apply_policy(
    operator: Operator, loaded: PolicyFile, *, if_version: str | None, force: bool, change_trust_domain: bool
) -> ApplyReply:
    """Uploads the policy. Raises `CommandError` if it is too large, or the broker refuses it."""
    _, packed = pack(loaded.compiled)
    request = ApplyRequest(
        policy=packed, if_version=if_version, force=force, change_trust_domain=change_trust_domain
    )
    if len(msgspec.json.encode(request)) > MAX_POLICY_UPLOAD:
        limit = f"{MAX_POLICY_UPLOAD // MIB} MiB"
        raise CommandError(f"{loaded.document.file} takes more than the limit of {limit} as it is sent")
    return operator.call(routes.APPLY_POLICY, request)
