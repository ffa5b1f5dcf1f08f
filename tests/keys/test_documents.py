"""The public documents and the key policies, against what their readers require."""

import base64
import json

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from jwt import PyJWK

from carnet.common.limits import DAY, HOUR
from carnet.keys.key_policy import key_policy
from tests.support.keys.harness import KEYS_ROLE, SIGNER_ROLE
from tests.support.keys.keyrings import ISSUER


def test_discovery_has_all_that_aws_asks_for(harness):
    document = harness.document("openid-configuration")
    assert (document["issuer"], document["jwks_uri"]) == (ISSUER, f"{ISSUER}/.well-known/jwks.json")
    assert document["response_types_supported"] == ["id_token"]
    assert document["subject_types_supported"] == ["public"]
    assert document["id_token_signing_alg_values_supported"] == ["RS256"]
    assert {"aud", "iat", "iss", "sub"} <= set(document["claims_supported"])


def test_the_key_set_holds_token_keys_alone_with_no_member_that_a_cloud_refuses(harness):
    keys = harness.document("jwks.json")["keys"]
    assert [set(key) for key in keys] == [{"kty", "kid", "use", "alg", "n", "e"}] * 2
    assert {(key["kty"], key["use"], key["alg"]) for key in keys} == {("RSA", "sig", "RS256")}
    assert all(key["kid"].isalnum() for key in keys)


def test_the_spiffe_bundle_follows_the_standard(harness):
    bundle = harness.document("spiffe-bundle")
    tokens, roots = bundle["keys"][:2], bundle["keys"][2:]
    assert tokens == [key | {"use": "jwt-svid"} for key in harness.document("jwks.json")["keys"]]
    assert bundle["spiffe_refresh_hint"] == 300
    certificates = x509.load_pem_x509_certificates(harness.published_roots.encode())
    assert len({certificate.subject for certificate in certificates}) == 2
    for entry, certificate in zip(roots, certificates, strict=True):
        assert (set(entry), entry["use"]) == ({"kty", "crv", "x", "y", "use", "x5c"}, "x509-svid")
        assert entry["x5c"] == [base64.b64encode(certificate.public_bytes(Encoding.DER)).decode()]
        assert PyJWK(entry).key == certificate.public_key()

    harness.maintain(after=HOUR)
    assert harness.document("spiffe-bundle") == bundle
    harness.rotate(kind="root", emergency=True)
    assert harness.document("spiffe-bundle")["spiffe_sequence"] > bundle["spiffe_sequence"]


def test_a_root_is_a_spiffe_signing_certificate(harness):
    root = x509.load_pem_x509_certificate(harness.head.root.certificate.encode())
    root.verify_directly_issued_by(root)
    extension = root.extensions.get_extension_for_class
    assert extension(x509.BasicConstraints).value == x509.BasicConstraints(ca=True, path_length=0)
    assert extension(x509.BasicConstraints).critical
    usage = extension(x509.KeyUsage)
    assert (usage.critical, usage.value.key_cert_sign, usage.value.digital_signature) == (True, True, False)
    assert [name.value for name in extension(x509.SubjectAlternativeName).value] == ["spiffe://fern.example"]
    valid = root.not_valid_before_utc.timestamp(), root.not_valid_after_utc.timestamp()
    assert valid == (harness.now - HOUR, harness.now + 425 * DAY)
    assert harness.key("active", "root").certificate.not_after == valid[1]


@pytest.mark.parametrize(("kind", "signers"), [("token", SIGNER_ROLE), ("root", [SIGNER_ROLE, KEYS_ROLE])])
def test_only_carnet_signs_and_nobody_is_locked_out(harness, kind, signers):
    policy = json.loads(harness.kms.keys[harness.key("active", kind).arn]["Policy"])
    account, keys_function, signs, denial = policy["Statement"]
    assert (account["Principal"], "Condition" in account) == (
        {"AWS": "arn:aws:iam::111122223333:root"},
        False,
    )
    assert not {"kms:*", "kms:Sign", "kms:CreateGrant", "kms:Create*"} & set(account["Action"])
    assert "kms:PutKeyPolicy" in set(account["Action"]) & set(keys_function["Action"])
    assert "kms:Sign" not in keys_function["Action"]
    assert keys_function["Condition"] == {"ArnEquals": {"aws:PrincipalArn": KEYS_ROLE}}
    assert (signs["Action"], signs["Condition"]) == ("kms:Sign", {"ArnEquals": {"aws:PrincipalArn": signers}})
    assert (denial["Effect"], denial["Action"]) == ("Deny", "kms:Sign")
    assert denial["Condition"] == {"ArnNotEquals": {"aws:PrincipalArn": signers}}


def test_a_key_policy_stays_in_its_partition():
    policy = key_policy("token", SIGNER_ROLE, "arn:aws-us-gov:iam::001122334455:role/a/keys")
    assert policy["Statement"][0]["Principal"] == {"AWS": "arn:aws-us-gov:iam::001122334455:root"}
