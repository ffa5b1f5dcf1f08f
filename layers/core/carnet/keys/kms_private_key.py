"""A P-256 key in KMS, in the shape that cryptography signs certificates with."""

import hashlib
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec

from carnet.runtime import aws


@ec.EllipticCurvePrivateKey.register
class KmsPrivateKey:
    """Only what signing needs: KMS gives out no private numbers. Sign with SHA-256."""

    def __init__(self, kms_client: Any, arn: str, public_key: ec.EllipticCurvePublicKey) -> None:
        self._kms, self._arn, self._public_key = kms_client, arn, public_key

    def public_key(self) -> ec.EllipticCurvePublicKey:
        return self._public_key

    def sign(self, data: bytes, algorithm: ec.ECDSA) -> bytes:
        with aws.calling("KMS"):
            signature: bytes = self._kms.sign(
                KeyId=self._arn,
                Message=hashlib.sha256(data).digest(),
                MessageType="DIGEST",
                SigningAlgorithm="ECDSA_SHA_256",
            )["Signature"]
            self._public_key.verify(signature, data, algorithm)
        return signature
