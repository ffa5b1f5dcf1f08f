"""The x509 identity, through the batch route, judged by OpenSSL and the `spiffe` package."""

import base64
import subprocess
import time
from functools import cache

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from spiffe import JwtBundle, JwtSvid, TrustDomain, X509Bundle, X509Svid

from carnet.common.limits import DAY

POLICY = """
version: 1
trust_domain: fern.example
sources:
  west: {type: nomad, issuer: "ISSUER", audience: carnet}
workloads:
  apps/${job}:
    match: [{source: west, where: {namespace: payments}}]
    identities:
      tls: {type: x509, ttl: 24h, dns_names: ["${allocation}.apps.internal"]}
      vault: {type: jwt, audience: vault.fern.example}
"""
SUBJECT = "spiffe://fern.example/apps/settle/tls"
ROOTS = "/.well-known/spiffe-bundle.pem"
KEY = ec.generate_private_key(ec.SECP256R1())


def csr(key=KEY, *extensions, name="anything"):
    builder = x509.CertificateSigningRequestBuilder().subject_name(
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    edwards = isinstance(key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey)
    return builder.sign(key, None if edwards else hashes.SHA256()).public_bytes(Encoding.PEM).decode()


@cache
def rsa_key(bits=2048, exponent=65537):
    return rsa.generate_private_key(exponent, bits)


def with_last_byte_changed(pem):
    der = x509.load_pem_x509_csr(pem.encode()).public_bytes(Encoding.DER)
    body = base64.encodebytes(der[:-1] + bytes([der[-1] ^ 1])).decode()
    return f"-----BEGIN CERTIFICATE REQUEST-----\n{body}-----END CERTIFICATE REQUEST-----\n"


@pytest.fixture
def ask(stack, platform):
    stack.apply(POLICY.replace("ISSUER", platform.issuer))

    def ask(*requests, allocation="a1"):
        items = ({"identity": "tls", "csr": request} for request in requests or [csr()])
        return stack.batch(platform.nomad(allocation=allocation), *items).json()

    return ask


@pytest.fixture
def openssl_accepts(stack, tmp_path):
    def accepts(certificate, *options):
        (tmp_path / "roots.pem").write_text(stack.get(ROOTS).text)
        command = ["openssl", "verify", "-x509_strict", "-check_ss_sig", "-CAfile", tmp_path / "roots.pem"]
        command += ["-no-CApath", "-no-CAstore", "-attime", str(int(time.time())), *options]
        return subprocess.run(command, input=certificate, text=True, capture_output=True).returncode == 0

    return accepts


@pytest.mark.peers
def test_openssl_and_the_spiffe_package_accept_what_we_issue(stack, platform, ask, openssl_accepts):
    keys = [KEY, ec.generate_private_key(ec.SECP384R1()), rsa_key(), ed25519.Ed25519PrivateKey.generate()]
    signed = ask(*map(csr, keys))["signed"]
    domain = TrustDomain("fern.example")
    roots = X509Bundle.parse(domain, stack.get(ROOTS).content).x509_authorities
    for key, item in zip(keys, signed, strict=True):
        for purpose in ("sslserver", "sslclient"):
            assert openssl_accepts(
                item["certificate"], "-purpose", purpose, "-verify_hostname", "a1.apps.internal"
            )
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        svid = X509Svid.parse(item["certificate"].encode(), private)
        assert (str(svid.spiffe_id), svid.leaf.public_key()) == (SUBJECT, key.public_key())
        [issuer] = [root for root in roots if root.subject == svid.leaf.issuer]
        svid.leaf.verify_directly_issued_by(issuer)
        assert (
            svid.leaf.not_valid_after_utc.timestamp()
            == item["expires_at"]
            == pytest.approx(time.time() + DAY, abs=300)
        )
    assert not openssl_accepts(signed[0]["certificate"], "-verify_hostname", "a2.apps.internal")

    token = stack.exchange(platform.nomad(), "vault").json()["access_token"]
    bundle = JwtBundle.parse(domain, stack.get("/.well-known/jwks.json").content)
    svid = JwtSvid.parse_and_validate(token, bundle, {"vault.fern.example"})
    assert str(svid.spiffe_id) == "spiffe://fern.example/apps/settle/vault"


def test_of_a_csr_only_the_key_is_used_and_a_bad_one_spoils_no_other(ask):
    greedy = csr(
        KEY,
        x509.BasicConstraints(ca=True, path_length=None),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]),
        x509.SubjectAlternativeName(
            [x509.DNSName("bank.example"), x509.UniformResourceIdentifier("spiffe://fern.example/admin")]
        ),
        name="bank.example",
    )
    good = [
        csr(),
        greedy,
        "\ufeff \n" + csr().replace("\n", "\r\n"),
        csr().replace("CERTIFICATE", "NEW CERTIFICATE"),
    ]
    bad = [
        "not PEM",
        "\x00é",
        csr()[:200],
        csr().replace("CERTIFICATE REQUEST", "CERTIFICATE"),
        "-----BEGIN CERTIFICATE REQUEST-----\nAAAA\n-----END CERTIFICATE REQUEST-----\n",
        KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        with_last_byte_changed(csr()),
        csr(rsa_key(1024)),
        csr(rsa_key(exponent=3)),
        csr(ec.generate_private_key(ec.SECP224R1())),
        csr(ec.generate_private_key(ec.SECP256K1())),
        csr(ed448.Ed448PrivateKey.generate()),
    ]
    reply = ask(*bad, "A" * 100_000, None, *good)
    codes = [item["code"] for item in reply["rejections"]]
    assert codes == ["invalid_csr"] * len(bad) + ["too_large", "format_not_allowed"]

    leaves = [x509.load_pem_x509_certificate(item["certificate"].encode()) for item in reply["signed"]]
    assert len({leaf.serial_number for leaf in leaves}) == len(good)
    plain = leaves[0]
    assert all(
        (leaf.subject, list(leaf.extensions)) == (plain.subject, list(plain.extensions)) for leaf in leaves
    )
    assert not plain.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    extension = plain.extensions.get_extension_for_class
    assert [name.value for name in extension(x509.SubjectAlternativeName).value] == [
        SUBJECT,
        "a1.apps.internal",
    ]
    assert not extension(x509.BasicConstraints).value.ca


def test_stops_blocks_and_the_audit_record_apply(stack, ask):
    [item] = ask()["signed"]
    [line] = stack.audit(outcome="issued")
    serial = x509.load_pem_x509_certificate(item["certificate"].encode()).serial_number
    assert (line["type"], line["workload"], line["allocation"]) == ("x509", "apps/settle", "a1")
    assert (int(line["serial"], 16), line["expires_at"], line["kid"]) == (
        serial,
        item["expires_at"],
        root(stack),
    )

    stack.cli("allocations", "stop", "west", "a1").ok()
    assert ask()["rejections"][0]["code"] == "allocation_stopped"
    assert ask(allocation="a2")["signed"]
    stack.cli("block", "--workload", "apps/settle").ok()
    assert ask(allocation="a2")["rejections"][0]["code"] == "blocked"
    assert [line["code"] for line in stack.audit(outcome="refused")] == ["allocation_stopped", "blocked"]


@pytest.mark.peers
def test_a_root_rotates_with_overlap_is_revoked_and_follows_the_trust_domain(
    stack, platform, ask, openssl_accepts
):
    def certificate():
        return ask()["signed"][0]["certificate"]

    first, first_root = certificate(), root(stack)
    stack.cli("keys", "rotate", "--root", "--emergency").ok()
    second = certificate()
    assert (openssl_accepts(first), openssl_accepts(second)) == (True, True)
    stack.cli("keys", "revoke", first_root).ok()
    assert (openssl_accepts(first), openssl_accepts(second)) == (False, True)
    stack.cli("keys", "revoke", root(stack)).ok()
    third = certificate()
    assert (openssl_accepts(second), openssl_accepts(third)) == (False, True)

    moved = POLICY.replace("ISSUER", platform.issuer).replace("domain: fern", "domain: oak")
    stack.apply(moved, change_trust_domain=True)
    fourth = certificate()
    assert (openssl_accepts(third), openssl_accepts(fourth)) == (True, True)
    issuer = x509.load_pem_x509_certificate(fourth.encode()).issuer
    [new_root] = [
        each for each in x509.load_pem_x509_certificates(stack.get(ROOTS).content) if each.subject == issuer
    ]
    assert (
        new_root.extensions.get_extension_for_class(x509.SubjectAlternativeName).value[0].value
        == "spiffe://oak.example"
    )


def test_a_policy_whose_root_cannot_be_made_is_not_applied(stack, platform):
    policy = stack.file("policy.yaml", POLICY.replace("ISSUER", platform.issuer))
    with stack.fail("kms", operation="Sign"):
        assert "unavailable" in stack.cli("policy", "apply", policy).err
    assert stack.exchange(platform.nomad(), "vault").json()["code"] == "no_policy"
    stack.cli("policy", "apply", policy).ok()
    assert stack.batch(platform.nomad(), {"identity": "tls", "csr": csr()}).json()["signed"]


def root(stack):
    keys = stack.cli("keys", "list", "--json").json["keys"]
    return next(key["kid"] for key in keys if (key["kind"], key["state"]) == ("root", "active"))
