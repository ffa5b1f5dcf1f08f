apiVersion: cloudcredential.openshift.io/v1
kind: CredentialsRequest
metadata:
  name: settle-writer
  namespace: openshift-cloud-credential-operator
  creationTimestamp: null
spec:
  secretRef: {namespace: payments, name: writer}
  serviceAccountNames: [settle, settle-jobs]
  providerSpec:
    apiVersion: cloudcredential.openshift.io/v1
    kind: AWSProviderSpec
    statementEntries:
      - effect: Allow
        action: ["s3:PutObject"]
        resource: arn:aws:s3:::ledger/${aws:PrincipalTag/team}/*
        policyCondition:
          Bool: {"aws:SecureTransport": true}
          StringEquals: {"s3:ResourceAccount": 012345678901}
---
apiVersion: cloudcredential.openshift.io/v1
kind: CredentialsRequest
metadata:
  name: settle-archive
spec:
  secretRef: {namespace: payments, name: archive.gcp}
  serviceAccountNames: [settle]
  providerSpec:
    apiVersion: cloudcredential.openshift.io/v1
    kind: GCPProviderSpec
    predefinedRoles: [roles/storage.objectViewer]
    permissions: [storage.objects.create]
    skipServiceCheck: true
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: web
      namespace: shop-eu
      annotations:
        eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/shop/web-reader
        eks.amazonaws.com/token-expiration: "3600"
  - apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: default
      namespace: shop-eu
      annotations: null
