# A policy with every type of source, identity and attestor. docs/reference/policy.md is the reference.
#   carnet policy check examples/policy.yaml
version: 1
trust_domain: fern.example

sources:
  # A Nomad cluster that opens no port: its bridge pushes the keys and reports stops.
  west:
    type: nomad
    issuer: https://nomad.fern.example
    audience: carnet
    keys: {type: pushed}
    reported_by: west-bridge

  # Two Kubernetes clusters with the default issuer, told apart by their audiences.
  shop-eu: &shop
    type: kubernetes
    issuer: https://kubernetes.default.svc.cluster.local
    audience: carnet-shop-eu
    keys: {type: url, url: "https://keys.fern.example/shop-eu/jwks.json"}
  shop-us:
    <<: *shop
    audience: carnet-shop-us
    keys: {type: url, url: "https://keys.fern.example/shop-us/jwks.json"}

  github: {type: github, audience: carnet}
  gitlab: {type: gitlab, audience: carnet}

  mesh:
    type: spiffe
    trust_domain: mesh.fern.example
    audience: carnet
    keys: {type: url, url: "https://spire.fern.example/bundle"}

  ec2:
    type: aws
    issuer: https://a1b2c3d4-5678-90ab-cdef-111122223333.tokens.sts.global.api.aws
    audience: carnet

  sso:
    type: oidc
    issuer: https://sso.fern.example
    shared: false   # only our own people and services get its tokens
    audience: carnet
    attributes: {group: /groups, team: "/https:~1~1fern.example~1team"}
    # The second is the claim https://fern.example/team.

  # Hosts with no platform: their allocations are registered, and placed on agents.
  metal:
    type: scheduler
    attributes: [service, rack]

workloads:
  payments/settle:
    match:
      - source: west
        where: {namespace: payments, job: settle}
        except: {task: debug}
      - source: github
        where: {repository_id: 77, ref: [refs/heads/main, {glob: "refs/tags/v*"}]}
    identities:
      writer:
        type: aws
        role_arn: arn:aws:iam::111122223333:role/settle-writer
        session_tags: {team: payments, platform: "${source}"}
      reader:
        type: aws
        role_arn: arn:aws:iam::111122223333:role/settle-reader
        ttl: 4h
        session_policy:
          Version: 2012-10-17
          Statement:
            - {Effect: Allow, Action: "s3:GetObject", Resource: "arn:aws:s3:::fern-ledger/*"}
      bucket:
        type: gcp
        provider: projects/999999999999/locations/global/workloadIdentityPools/fern/providers/carnet
        service_account: settle@fern-prod.iam.gserviceaccount.com
      vault: {type: jwt, audience: vault.fern.example, ttl: 5m, claims: {team: payments}}

  # An identity for every app of the shop, with no entry for each. Each target holds every value of the name.
  apps/${namespace}/${service_account}:
    same_across_sources: true
    match:
      - source: [shop-eu, shop-us]
        where: {namespace: {glob: "shop-*"}}
        except: {service_account: default}
    identities:
      tls: {type: x509, dns_names: ["${service_account}.${namespace}.apps.internal"]}
      data: {type: aws, role_arn: "arn:aws:iam::111122223333:role/apps/${namespace}@${service_account}"}

  web/release:
    match:
      - source: gitlab
        where: {project_id: 4021, ref: main, ref_type: branch, ref_protected: true}
    identities:
      deploy:
        type: azure
        tenant_id: 0f6a1c52-7d3b-4e89-a1c4-52be90d7f311
        client_id: 6b1f0e77-3c2a-4d58-9e10-8a47c5d2b9e4

  ops/backup:
    match:
      - source: metal
        where: {service: backup}
      - source: mesh
        where: {path: /ops/backup}
      - source: ec2
        where: {role_arn: "arn:aws:iam::111122223333:role/backup-host"}
      - source: sso
        where: {group: ops, team: storage}
    identities:
      archive:
        type: aws
        role_arn: arn:minio:iam:::role/archive
        sts_endpoint: https://minio.fern.example
        audience: minio

attestors:
  west-bridge: {type: join_token}
  hosts:
    type: jwt
    source: ec2
    audience: carnet-agent
    where: {account: 111122223333, role_arn: "arn:aws:iam::111122223333:role/carnet-host"}
    once: true

tests:
  - {source: west, attributes: {namespace: payments, job: settle, task: main}, identity: writer, expect: allow}
  - {source: west, attributes: {namespace: payments, job: settle, task: debug}, identity: writer, expect: deny}
  - {source: github, attributes: {repository_id: 77, ref: refs/tags/v1.2}, identity: bucket, expect: allow}
  - {source: github, attributes: {repository_id: 77, ref: refs/heads/fix}, identity: bucket, expect: deny}
  - source: shop-eu
    attributes: {namespace: shop-cart, service_account: web}
    identity: apps/shop-cart/web/tls
    expect: allow
  - {source: shop-us, attributes: {namespace: kube-system, service_account: web}, identity: tls, expect: deny}
  - {source: sso, attributes: {group: [dev, ops], team: storage}, identity: archive, expect: allow}
