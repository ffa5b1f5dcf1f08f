"""A simulated Nomad cluster and a policy for it, used by `carnet demo`."""

import json
import time
import uuid
from typing import NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from carnet.common.limits import DAY

ISSUER = "https://nomad.fern.example"
ROLE = "arn:aws:iam::111122223333:role/settle-writer"

_POLICY = f"""\
version: 1
trust_domain: fern.example

sources:
  west:
    type: nomad
    issuer: {ISSUER}
    audience: carnet
    keys:
      type: inline
      jwks: 'JWKS'

workloads:
  payments/settle:
    match:
      - source: west
        where: {{namespace: payments, job: settle}}
    identities:
      writer:
        type: aws
        role_arn: {ROLE}
      uploader:
        type: gcp
        provider: projects/999999999999/locations/global/workloadIdentityPools/fern/providers/carnet
        service_account: settle@fern-payments.iam.gserviceaccount.com
      vault:
        type: jwt
        audience: vault.fern.example
        ttl: 5m

tests:
  - {{source: west, attributes: {{namespace: payments, job: settle}}, identity: writer, expect: allow}}
"""


class SampleCluster:
    """Issues Nomad-style tokens. The signing key is never saved, so nobody else can issue them."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())

    @property
    def jwks(self) -> str:
        jwk = ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True) | {"kid": "sample"}
        return json.dumps({"keys": [jwk]})

    @property
    def policy(self) -> str:
        return _POLICY.replace("JWKS", self.jwks)

    def start(self, job: str) -> tuple[str, str]:
        """Starts an allocation of `job`, and returns its id and its token."""
        allocation, now = str(uuid.uuid4()), int(time.time())
        claims = {
            "iss": ISSUER,
            "aud": "carnet",
            "sub": f"global:payments:{job}:main:run:carnet",
            "iat": now,
            "exp": now + DAY,
            "nomad_namespace": "payments",
            "nomad_job_id": job,
            "nomad_task": "run",
            "nomad_allocation_id": allocation,
        }
        return allocation, jwt.encode(claims, self._key, "ES256", {"kid": "sample"})


class DemoSample(NamedTuple):
    files: dict[str, str]  # the text of each file, by name
    settle_allocation: str


def demo_sample() -> DemoSample:
    """The policy, the cluster's keys, and tokens for two jobs. The policy admits only `settle`."""
    cluster = SampleCluster()
    (allocation, settle), (_, report) = cluster.start("settle"), cluster.start("report")
    files = {
        "policy.yaml": cluster.policy,
        "jwks.json": cluster.jwks,
        "settle.jwt": settle,
        "report.jwt": report,
    }
    return DemoSample(files, allocation)
