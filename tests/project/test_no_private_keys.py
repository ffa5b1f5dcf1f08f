"""No tracked file holds a private key, not even a throw-away one. A test generates the keys that it needs."""

import base64
import gzip
import json
import re
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

from tests.support.paths import ROOT

# A header with key material after it. Code and messages may mention the header alone.
PEM_KEY = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----(?:(?!-----).){0,200}?[A-Za-z0-9+/]{40}", re.DOTALL)
# The private member of a JWK, in JSON, JSON inside a string, Python or YAML.
JWK_KEY = re.compile(rb"""(?<![\w-])d\\*["']?\s*:\s*\\*["']?[\w-]{43}""")
# A kubeconfig or a Kubernetes Secret holds a key as base64 of its PEM, which starts with five dashes.
BASE64_PEM = re.compile(rb"LS0tLS1CRUdJTi(?:[A-Za-z0-9+/]{2})(?:[A-Za-z0-9+/]{4})+")


def holds_private_key(content):
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    texts = [content, *map(base64.b64decode, BASE64_PEM.findall(content))]
    return any(PEM_KEY.search(text) or JWK_KEY.search(text) for text in texts)


def test_no_tracked_file_holds_a_private_key():
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    names = [name for name in listed.split("\0") if (ROOT / name).is_file()]
    assert "pyproject.toml" in names
    assert [name for name in names if holds_private_key((ROOT / name).read_bytes())] == []


def new_ec_key():
    return ec.generate_private_key(ec.SECP256R1())


def pem(key, form=PrivateFormat.PKCS8):
    return key.private_bytes(Encoding.PEM, form, NoEncryption())


KEYS = {
    "PKCS #8": lambda: pem(new_ec_key()),
    "OpenSSL": lambda: pem(new_ec_key(), PrivateFormat.TraditionalOpenSSL),
    "OpenSSH": lambda: pem(ed25519.Ed25519PrivateKey.generate(), PrivateFormat.OpenSSH),
    "PEM in JSON": lambda: json.dumps({"key": pem(new_ec_key()).decode()}).encode(),
    "PEM in base64": lambda: b"client-key-data: " + base64.b64encode(pem(new_ec_key())),
    "PEM in gzip": lambda: gzip.compress(pem(new_ec_key())),
    "JWK": lambda: ECAlgorithm.to_jwk(new_ec_key()).encode(),
    "JWK in a JSON string": lambda: json.dumps(ECAlgorithm.to_jwk(new_ec_key())).encode(),
    "RSA JWK": lambda: RSAAlgorithm.to_jwk(rsa.generate_private_key(65537, 2048)).encode(),
}


@pytest.mark.parametrize("form", KEYS)
def test_the_check_finds_a_private_key(form):
    assert holds_private_key(KEYS[form]())


def test_the_check_allows_a_public_key():
    public = new_ec_key().public_key()
    assert not holds_private_key(public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    assert not holds_private_key(ECAlgorithm.to_jwk(public).encode())
