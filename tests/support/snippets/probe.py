"""A workload that knows nothing of Carnet. Usage: probe.py TYPE AWS_URL [WORD...]

It prints what its SDK found, and its words as they arrived.
"""

import json
import os
import sys
from pathlib import Path


def aws():
    import boto3

    return boto3.client("sts", endpoint_url=sys.argv[2]).get_caller_identity()["Arn"]


def gcp():
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    credentials.refresh(Request())
    return credentials.token


def jwt():
    return os.environ[f"CARNET_TOKEN_{sys.argv[1]}"]


def azure():
    return Path(os.environ["AZURE_FEDERATED_TOKEN_FILE"]).read_text()


def x509():
    return Path(os.environ[f"CARNET_SVID_DIR_{sys.argv[1]}"], "svid.pem").read_text()


if __name__ == "__main__":
    print(json.dumps({"found": globals()[sys.argv[1]](), "words": sys.argv[3:]}))
