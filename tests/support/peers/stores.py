"""Real object stores, each with an STS that trusts one OIDC issuer."""

import base64
import json
import re
import secrets
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import requests

from tests.support.peers.programs import Program, free_port


@dataclass(frozen=True)
class Store:
    url: str  # of both S3 and STS
    role_arn: str
    audience: str
    bucket: str
    owner: object  # an S3 client with the store's own keys, to see what was written

    def read(self, key):
        return self.owner.get_object(Bucket=self.bucket, Key=key)["Body"].read()


@contextmanager
def start_minio(folder, issuer, *, bucket="settle"):
    """It finds the issuer's keys by discovery, and lets any token with its audience take the role."""
    address, password = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    url = f"http://{address}"
    env = {
        "MINIO_ROOT_USER": "owner",
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_BROWSER": "off",
        "MINIO_IDENTITY_OPENID_CONFIG_URL": f"{issuer}/.well-known/openid-configuration",
        "MINIO_IDENTITY_OPENID_CLIENT_ID": "minio",
        "MINIO_IDENTITY_OPENID_ROLE_POLICY": "readwrite",
    }
    arguments = ["server", "data", "--address", address, "--certs-dir", "certs"]
    with Program("minio", *arguments, folder=folder, env=env) as minio:
        role = minio.wait_until(lambda: re.search(r"arn:minio:iam:\S+", minio.output()), "MinIO's role")
        minio.wait_until(lambda: requests.get(f"{url}/minio/health/cluster", timeout=10).ok, "MinIO")
        yield _with_bucket(url, role[0], "minio", bucket, password)


@contextmanager
def start_seaweedfs(folder, issuer, *, subject, bucket="settle"):
    """Its role is for `subject` alone, and reaches `bucket` alone."""
    folder.mkdir(parents=True, exist_ok=True)
    role_arn, password = "arn:aws:iam::role/writer", secrets.token_hex(16)
    (folder / "iam.json").write_text(json.dumps(_seaweed_iam(issuer, role_arn, subject, bucket)))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.{port}": free_port() for part in parts for port in ("port", "port.grpc")}
    url = f"http://127.0.0.1:{ports['s3.port']}"
    arguments = [
        *("server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=16"),
        *("-s3", "-s3.iam.config=iam.json", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    env = {"AWS_ACCESS_KEY_ID": "owner", "AWS_SECRET_ACCESS_KEY": password}
    try:
        with Program("weed", *arguments, folder=folder, env=env) as weed:
            weed.wait_until(lambda: requests.get(f"{url}/status", timeout=10).ok, "SeaweedFS")
            yield _with_bucket(url, role_arn, "seaweedfs", bucket, password)
    finally:
        # It takes 30 s to stop by itself, so it is killed, and leaves its sockets behind.
        for port in ports.values():
            for socket in Path(tempfile.gettempdir()).glob(f"seaweedfs-*-grpc-{port}.sock"):
                socket.unlink()


def _with_bucket(url, role_arn, audience, bucket, password):
    owner = boto3.client("s3", endpoint_url=url, aws_access_key_id="owner", aws_secret_access_key=password)
    owner.create_bucket(Bucket=bucket)
    return Store(url, role_arn, audience, bucket, owner)


def _seaweed_iam(issuer, role_arn, subject, bucket):
    def allow(action, **rest):
        return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": [action], **rest}]}

    signing_key = base64.b64encode(secrets.token_bytes(32)).decode()
    provider = {"issuer": issuer, "clientId": "seaweedfs", "jwksUri": f"{issuer}/.well-known/jwks.json"}
    access = allow("s3:*", Resource=[f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"])
    trust = allow(
        "sts:AssumeRoleWithWebIdentity",
        Principal={"Federated": "*"},
        Condition={"StringEquals": {"oidc:iss": issuer, "oidc:sub": subject}},
    )
    return {
        "sts": {"tokenDuration": "1h", "maxSessionLength": "12h", "issuer": "sts", "signingKey": signing_key},
        "providers": [{"name": "carnet", "type": "oidc", "enabled": True, "config": provider}],
        "policy": {"defaultEffect": "Deny"},
        "policies": [{"name": "bucket", "document": access}],
        "roles": [
            {"roleName": "writer", "roleArn": role_arn, "attachedPolicies": ["bucket"], "trustPolicy": trust}
        ],
    }
