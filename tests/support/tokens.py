"""Keys and signed tokens, for tests of the pure verification."""

import json

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_sets import KeySet
from carnet.authn.tokens import select_source, verify
from carnet.policy.model import Policy

NOW = 1_800_000_000
ISSUER, BROKER = "https://id.example.com", "https://carnet.example"
RSA = rsa.generate_private_key(65537, 2048)
P256 = ec.generate_private_key(ec.SECP256R1())
KEYS = {
    **dict.fromkeys(["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"], RSA),
    "ES256": P256,
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "ES512": ec.generate_private_key(ec.SECP521R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
OIDC = {"type": "oidc", "issuer": ISSUER, "audience": "carnet"}
SPIFFE = {"type": "spiffe", "trust_domain": "spire.example", "audience": "carnet"}
SVID = {"iss": None, "iat": None, "sub": "spiffe://spire.example/ns/web"}


def jwk(algorithm="ES256", key=None, **members):
    public = jwt.get_algorithm_by_name(algorithm).to_jwk((key or KEYS[algorithm]).public_key(), as_dict=True)
    return {name: value for name, value in ({**public, "kid": "k1"} | members).items() if value is not None}


def sign(claims=None, algorithm="ES256", key=None, header=None):
    usual = {"iss": ISSUER, "aud": "carnet", "sub": "someone", "iat": NOW, "exp": NOW + 300}
    payload = {name: value for name, value in (usual | (claims or {})).items() if value is not None}
    headers = {"kid": "k1"} if header is None else header
    return jwt.PyJWS().encode(json.dumps(payload).encode(), key or KEYS[algorithm], algorithm, headers)


def caller(token, source=OIDC, keys=None, others=None, attestor=None):
    sources = {"it": source, "hosts": {"type": "scheduler"}, **(others or {})}
    policy = msgspec.convert({"version": 1, "trust_domain": "fern.example", "sources": sources}, Policy)
    parsed = UnverifiedToken.parse(token)
    key_set = KeySet.parse({"keys": [jwk()] if keys is None else keys})
    return verify(select_source(policy, parsed, BROKER, attestor), parsed, key_set, NOW)
