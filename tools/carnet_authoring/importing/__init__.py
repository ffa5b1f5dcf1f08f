"""From OpenShift's and EKS's manifests to Carnet: `manifests` reads, `plan` decides, and `outputs` writes."""
