"""Policies and callers as plain data, for tests of the pure decision."""

import msgspec

from carnet.authn.caller import Caller, Via
from carnet.policy.index import PolicyIndex
from carnet.policy.model import CompiledPolicy

ROLE = "arn:aws:iam::111122223333:role/"
JWT = {"type": "jwt", "audience": "vault"}
AWS = {"type": "aws", "role_arn": ROLE + "web"}
GCP = {"type": "gcp", "provider": "projects/1/locations/global/workloadIdentityPools/fern/providers/carnet"}
AZURE = {"type": "azure", "tenant_id": "t", "client_id": "c"}
X509 = {"type": "x509"}
SOURCES = {"ci": {"type": "github", "audience": "a"}, "any": {"type": "oidc", "audience": "a"}}
EVERYONE = {"sub": {"glob": "**"}}


def book_of(workloads, **more):
    policy = {"version": 1, "trust_domain": "fern.example", "sources": SOURCES, "workloads": workloads}
    return PolicyIndex(msgspec.convert({"format": 1, "policy": policy, **more}, CompiledPolicy), "v1")


def workload(where=EVERYONE, identities=None, source="any", **rule):
    return {"match": [{"source": source, "where": where, **rule}], "identities": identities or {"id": JWT}}


def who(source="any", allocation="a1", **attributes):
    return Caller(source, allocation, {"sub": "s", **attributes}, Via(kid="k1", token="hash"))
