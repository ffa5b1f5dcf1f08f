"""One policy with every field of the three clouds' identities, over several accounts and projects."""

ROLE = "arn:aws:iam::111122223333:role/"
OTHER_ROLE = "arn:aws:iam::012345678901:role/"
POOL = "projects/999999999999/locations/global/workloadIdentityPools/fern"
PROVIDER = f"{POOL}/providers/carnet"
OTHER_PROVIDER = "projects/888888888888/locations/global/workloadIdentityPools/data/providers/carnet"
ACCOUNT = "settle@fern.iam.gserviceaccount.com"
TENANT = "11111111-2222-3333-4444-555555555555"
CLIENT = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"
APPS_CLIENT = "aaaaaaaa-bbbb-cccc-dddd-ffffffffffff"
READ_ONLY = "https://www.googleapis.com/auth/devstorage.read_only"
SETTLE = "spiffe://fern.example/payments/settle"
MEMBER = f"principal://iam.googleapis.com/{POOL}/subject/"


def policy(issuer="https://platform.fern.example"):
    return f"""
version: 1
trust_domain: fern.example
sources:
  west: {{type: nomad, issuer: "{issuer}", audience: carnet}}
  shop: {{type: kubernetes, issuer: "{issuer}", audience: shop}}
  ci: {{type: github, issuer: "{issuer}", audience: ci}}
workloads:
  payments/settle:
    match:
      - {{source: west, where: {{namespace: payments, job: settle}}}}
    identities:
      writer: {{type: aws, role_arn: "{ROLE}settle-writer"}}
      reader: {{type: aws, role_arn: "{OTHER_ROLE}batch/settle-reader", ttl: 4h, region: eu-west-1}}
      narrow:
        type: aws
        role_arn: "{ROLE}settle-writer"
        session_policy:
          Version: "2012-10-17"
          Statement: [{{Effect: Allow, Action: "s3:GetObject", Resource: "*"}}]
      bucket: {{type: gcp, provider: {PROVIDER}, service_account: {ACCOUNT}, ttl: 30m}}
      viewer: {{type: gcp, provider: {PROVIDER}, service_account: {ACCOUNT}, scopes: ["{READ_ONLY}"]}}
      direct: {{type: gcp, provider: {OTHER_PROVIDER}, ttl: 20m}}
      peek: {{type: gcp, provider: {OTHER_PROVIDER}, scopes: ["{READ_ONLY}"]}}
      entra: {{type: azure, tenant_id: {TENANT}, client_id: {CLIENT}, scope: "https://vault.azure.net/.default"}}
      vault: {{type: jwt, audience: vault.fern.example}}
  ci/release:
    match:
      - {{source: ci, where: {{repository_id: 77}}}}
    identities:
      deploy:
        type: aws
        role_arn: "{ROLE}settle-writer"
        session_tags: {{ref: "${{ref}}", team: payments}}
        source_identity: "run-${{run_id}}"
  apps/${{namespace}}/${{service_account}}:
    match:
      - {{source: shop, where: {{namespace: {{glob: "shop-*"}}}}}}
    identities:
      shared: {{type: aws, role_arn: "{ROLE}apps"}}
      own: {{type: aws, role_arn: "{ROLE}app-${{namespace}}", shared: true}}
      data:
        type: gcp
        provider: {PROVIDER}
        service_account: "app-${{namespace}}@fern.iam.gserviceaccount.com"
        shared: true
      graph: {{type: azure, tenant_id: {TENANT}, client_id: {APPS_CLIENT}}}
"""


def many(count, identity):
    """A policy of `count` workloads, each with this identity. `#` in it becomes the workload's number."""
    rule = "match: [{source: west, where: {namespace: payments, job: job-#}}]"
    workloads = (
        f"  payments/job-#: {{{rule}, identities: {{main: {identity}}}}}\n".replace("#", str(number))
        for number in range(count)
    )
    return policy().partition("workloads:")[0] + "workloads:\n" + "".join(workloads)
