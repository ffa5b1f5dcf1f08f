"""Sample manifests for `carnet import`, and the options that they need."""

from pathlib import Path

from tests.support.kube.reviews import PROVIDER

SAMPLE = Path(__file__).with_name("requests.yaml")
OPTIONS = {
    "source": "shop",
    "trust_domain": "fern.example",
    "cluster_issuer": "https://kubernetes.default.svc",
    "issuer": "https://id.fern.example",
    "aws_account": "111122223333",
    "gcp_project": "fern-shop",
    "gcp_provider": PROVIDER,
}
