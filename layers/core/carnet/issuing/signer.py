"""The only code that signs for a workload. It takes a `Grant`, and the private keys stay in KMS."""

import hashlib
import secrets
from typing import Any, NamedTuple

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from jwt.utils import base64url_encode

from carnet.common.errors import Code, Refusal, Unavailable
from carnet.common.limits import KIB, MAX_TOKEN
from carnet.issuing.certificates import LeafKey, unsigned_certificate
from carnet.issuing.claims import token_claims
from carnet.keys.kms_private_key import KmsPrivateKey
from carnet.policy.decide import Grant
from carnet.runtime import aws
from carnet.storage.records import ActiveKey, ActiveRoot

SIGNATURE_BYTES = 256  # RSA 2048
_SIGNATURE_TEXT = len(b"." + base64url_encode(bytes(SIGNATURE_BYTES)))


class Minted(NamedTuple):
    """A signed JWT, or a signed certificate as PEM."""

    text: str
    id: str  # a `jti` or a serial number
    expires_at: int


class Signer:
    def __init__(self, issuer: str, timeout: float) -> None:
        self._issuer = issuer
        self._kms = aws.client("kms", timeout)

    def token(self, grant: Grant, key: ActiveKey, now: float) -> Minted:
        claims = token_claims(grant, self._issuer, secrets.token_hex(16), now)
        header = {"alg": "RS256", "kid": key.kid, "typ": "JWT"}
        signed_part = b".".join(base64url_encode(msgspec.json.encode(part)) for part in (header, claims))
        if len(signed_part) + _SIGNATURE_TEXT > MAX_TOKEN:
            raise Refusal(
                Code.INVALID_ATTRIBUTE, f"its claims would take the JWT past {MAX_TOKEN // KIB} KiB"
            )
        with aws.calling("KMS"):
            signature = self._kms.sign(
                KeyId=key.arn,
                Message=hashlib.sha256(signed_part).digest(),
                MessageType="DIGEST",
                SigningAlgorithm="RSASSA_PKCS1_V1_5_SHA_256",
            )["Signature"]
        if len(signature) != SIGNATURE_BYTES:
            raise Unavailable("KMS is unavailable; try again", cause="BadSignature")
        return Minted(
            (signed_part + b"." + base64url_encode(signature)).decode(), claims["jti"], claims["exp"]
        )

    def certificate(self, grant: Grant, subject_key: LeafKey, root: ActiveRoot, now: float) -> Minted:
        issuer = x509.load_pem_x509_certificate(root.certificate.encode())
        issuer_key: Any = issuer.public_key()
        in_kms: Any = KmsPrivateKey(self._kms, root.arn, issuer_key)
        signed = unsigned_certificate(grant, subject_key, issuer, x509.random_serial_number(), now).sign(
            in_kms, hashes.SHA256()
        )
        pem = signed.public_bytes(serialization.Encoding.PEM).decode()
        return Minted(pem, f"{signed.serial_number:x}", int(signed.not_valid_after_utc.timestamp()))
