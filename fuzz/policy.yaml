# The seed of the policy targets, and the policy that fuzzed tokens are judged by.
version: 1
trust_domain: fern.example
sources:
  west: {type: nomad, issuer: "https://west.example", audience: carnet, keys: {type: pushed}, reported_by: bridge}
  shop: {type: kubernetes, issuer: ["https://shop.example"], audience: carnet, app_label: app}
  github: {type: github, audience: carnet}
  gitlab: {type: gitlab, audience: carnet}
  mesh: {type: spiffe, trust_domain: mesh.example, audience: carnet, keys: {type: url, url: "https://mesh.example/keys"}}
  ec2: {type: aws, issuer: "https://ec2.example", audience: carnet}
  idp: {type: oidc, issuer: "https://idp.example", audience: carnet, shared: false, attributes: {group: /groups, team: /org/0/team}}
  batch: {type: scheduler, attributes: [job]}
workloads:
  payments/settle:
    match:
      - source: west
        where: {namespace: payments, job: [settle, {glob: "settle-*"}]}
        except: {task: debug}
      - {source: github, where: {repository_id: 77, ref: {glob: "refs/**"}}}
      - {source: gitlab, where: {project_id: 77}}
      - {source: mesh, where: {path: /web}}
      - {source: ec2, where: {account: 001122334455}}
      - {source: batch, where: {job: settle}}
    identities:
      main: &role
        type: aws
        role_arn: arn:aws:iam::111122223333:role/settle
        session_tags: {run: "${allocation}"}
      narrow: {<<: *role, ttl: 4h, session_policy: {Version: "2012-10-17", Statement: [{Effect: Allow, Action: "s3:Get*", Resource: "*"}]}}
      bucket: {type: gcp, provider: projects/999999999999/locations/global/workloadIdentityPools/fern/providers/carnet}
      graph: {type: azure, tenant_id: 11111111-1111-1111-1111-111111111111, client_id: 22222222-2222-2222-2222-222222222222}
  apps/${namespace}/${service_account}:
    match: [{source: shop, where: {namespace: {glob: "shop-*"}}}]
    identities:
      main: {type: jwt, audience: vault, claims: {pod: "${pod}"}}
      tls: {type: x509, dns_names: ["${allocation}.apps.internal"]}
  teams/${team}:
    match: [{source: idp, where: {group: ops}}]
    identities:
      main: {type: jwt, audience: vault, ttl: 5m}
attestors:
  bridge: {type: join_token}
  hosts: {type: jwt, source: ec2, audience: carnet-hosts, where: {account: 001122334455}}
tests:
  - {source: west, attributes: {namespace: payments, job: settle, task: main, allocation_id: a1}, identity: main, expect: allow}
