"""Trades one of our JWTs for a cloud's own credential."""

from carnet.issuing.claims import session_name
from carnet.issuing.clouds.aws_sts import AwsSts
from carnet.issuing.clouds.calls import CloudCredential, CloudSettings, Deadline
from carnet.issuing.clouds.entra import entra_token
from carnet.issuing.clouds.google import google_token
from carnet.policy.decide import Grant
from carnet.policy.model import AwsIdentity, AzureIdentity, GcpIdentity

__all__ = ["CloudSettings", "Clouds", "Redeemed"]


class Clouds:
    def __init__(self, settings: CloudSettings) -> None:
        self._settings = settings
        self._sts = AwsSts(settings.cloud_timeout)

    def redeem(self, grant: Grant, jwt: str, now: float) -> CloudCredential:
        """Raises `CloudRefusal` or `Unavailable`. Safe to call from many threads."""
        deadline = Deadline(self._settings.cloud_timeout)
        match grant.identity:
            case AwsIdentity() as identity:
                return self._sts.assume_role(identity, session_name(grant), jwt, now, deadline)
            case GcpIdentity() as identity:
                return google_token(self._settings, identity, jwt, now, deadline)
            case AzureIdentity() as identity:
                return entra_token(self._settings, identity, jwt, now, deadline)
        raise TypeError(f"no cloud redeems an identity of type {grant.identity.type}")
