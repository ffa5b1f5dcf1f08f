"""Builds a workload's certificate. Only the public key is taken from the caller's CSR."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from carnet.authn.key_sets import RSA_BITS
from carnet.common.errors import Code, Refusal, Unavailable
from carnet.common.limits import CLOCK_SKEW, KIB, MAX_CSR
from carnet.identities.claims import CertificateContents
from carnet.policy.decide import Grant

LeafKey = rsa.RSAPublicKey | ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey

# No common name: some verifiers would take one for a host name.
_SUBJECT = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Carnet workload")])
_CURVES = (ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)
_RSA_EXPONENTS = range(65537, 2**32)


def key_of_csr(pem: str) -> LeafKey:
    """Raises `Refusal` unless the CSR is signed by its own key, and that key is strong enough."""
    if len(pem) > MAX_CSR:
        raise Refusal(Code.TOO_LARGE, f"a CSR may take {MAX_CSR // KIB} KiB")
    try:
        csr = x509.load_pem_x509_csr(pem.encode())
        key = _require_strong(csr.public_key())
        signed = csr.is_signature_valid
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise Refusal(
            Code.INVALID_CSR, "`csr` is not a PEM certificate request that Carnet can read"
        ) from None
    if not signed:
        raise Refusal(Code.INVALID_CSR, "the CSR is not signed by its own key")
    return key


def unsigned_certificate(
    grant: Grant, key: LeafKey, root: x509.Certificate, serial: int, now: float
) -> x509.CertificateBuilder:
    identity = grant.identity
    if not isinstance(contents := identity.contents, CertificateContents):
        raise TypeError(f"an identity of type {identity.type} has no certificate")
    ends = min(_as_datetime(now + identity.ttl_seconds), root.not_valid_after_utc)
    if ends <= _as_datetime(now):
        raise Unavailable("the X.509 root has expired; the keys function replaces it")
    names = [
        x509.UniformResourceIdentifier(grant.subject),
        *map(x509.DNSName, dict.fromkeys(contents.dns_names)),
    ]
    usage = x509.KeyUsage(
        digital_signature=True,
        key_encipherment=isinstance(key, rsa.RSAPublicKey),
        content_commitment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    purposes = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    root_id = root.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    return (
        x509.CertificateBuilder()
        .subject_name(_SUBJECT)
        .issuer_name(root.subject)
        .public_key(key)
        .serial_number(serial)
        .not_valid_before(max(_as_datetime(now - CLOCK_SKEW), root.not_valid_before_utc))
        .not_valid_after(ends)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(purposes, critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(root_id), critical=False
        )
    )


def _require_strong(key: object) -> LeafKey:
    match key:
        case rsa.RSAPublicKey() if key.key_size in RSA_BITS and key.public_numbers().e in _RSA_EXPONENTS:
            return key
        case ec.EllipticCurvePublicKey() if isinstance(key.curve, _CURVES):
            return key
        case ed25519.Ed25519PublicKey():
            return key
    message = (
        "the CSR's key is weak or unusual: use P-256, P-384, P-521, Ed25519, or RSA of 2048 to 8192 bits"
    )
    raise Refusal(Code.INVALID_CSR, message)


def _as_datetime(epoch: float) -> datetime:
    return datetime.fromtimestamp(int(epoch), UTC)
