"""Imports OpenShift and EKS manifests: `manifests` reads them, `plan` converts, and `outputs` writes."""
