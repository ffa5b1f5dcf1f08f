"""Small keyrings for tests of the pure rules."""

from carnet.common.limits import DAY
from carnet.keys.keyring import Certificate, Keyring, SigningKey
from carnet.keys.schedule import RotationSchedule

T0 = 1_800_000_000
ISSUER = "https://id.fern.example"
DOMAIN = "fern.example"
MONTHLY = RotationSchedule(period=30 * DAY, prepublication=DAY)


def token(kid, state, since=T0, **changes):
    fields = {"kind": "token", "jwk": {"n": kid}, "published": True, "readable_since": T0} | changes
    return SigningKey(kid=kid, arn=f"arn:{kid}", state=state, since=since, **fields)


def root(kid, state, since=T0, domain=DOMAIN, not_after=T0 + 425 * DAY, **changes):
    certificate = Certificate(f"-----BEGIN-----\n{kid}\n-----END-----\n", domain, not_after)
    return token(kid, state, since, kind="root", certificate=certificate, **changes)


def ring_of(*keys, **changes):
    needs_root = any(key.kind == "root" for key in keys)
    return Keyring(keys=keys, **{"issuer": ISSUER, "trust_domain": DOMAIN if needs_root else None} | changes)


def states(ring):
    return {key.kid: key.state for key in ring.keys}
