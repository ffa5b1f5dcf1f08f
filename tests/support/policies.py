"""Small policies, each built around the one thing that a test is about."""

from carnet_authoring.policy_file import parse_policy
from carnet_authoring.yaml_file import InvalidFile
from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples/policy.yaml"
ROLE = "arn:aws:iam::111122223333:role"
PROVIDER = "projects/999/locations/global/workloadIdentityPools/fern/providers/carnet"
GUID = "0f6a1c52-7d3b-4e89-a1c4-52be90d7f311"
BROKER = "https://id.fern.example"

# The line of each part in `policy(...)`.
LINES = {
    "top": 3,
    "source": 8,
    "attestor": 11,
    "name": 13,
    "rule": 15,
    "identity": 17,
    "workload": 18,
    "test": 20,
}


def policy(
    *,
    top="agent_ids: enforce",
    source="extra: {type: scheduler, attributes: [job]}",
    attestor="spare: {type: join_token}",
    name="payments/settle",
    rule="{source: west, where: {namespace: payments, job: settle}}",
    identity="{type: jwt, audience: vault}",
    workload="# no other workload",
    test="# no test",
    issuer="https://nomad.fern.example",
):
    return f"""\
version: 1
trust_domain: fern.example
{top}
sources:
  west: {{type: nomad, issuer: "{issuer}", audience: carnet}}
  east: {{type: nomad, issuer: "https://east.fern.example", audience: carnet}}
  github: {{type: github, audience: carnet}}
  {source}
attestors:
  bridge: {{type: join_token}}
  {attestor}
workloads:
  {name}:
    match:
      - {rule}
    identities:
      it: {identity}
  {workload}
tests:
  {test}
"""


def workload(name, source="west", where="{namespace: payments, job: other}", identity="it"):
    match = f"[{{source: {source}, where: {where}}}]"
    return f'"{name}": {{match: {match}, identities: {{{identity}: {{type: x509}}}}}}'


def load(text):
    return parse_policy(text.encode(), "policy.yaml", BROKER)


def errors_of(text):
    try:
        load(text)
    except InvalidFile as invalid:
        return invalid.findings
    return []
