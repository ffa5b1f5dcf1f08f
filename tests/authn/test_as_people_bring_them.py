"""Tokens and key sets as editors, shells and other libraries write them."""

import base64
import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt import encode
from jwt.algorithms import ECAlgorithm, RSAAlgorithm
from jwt.utils import base64url_decode, base64url_encode

from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_sets import KeySet
from carnet.common.errors import Refusal, quoted
from carnet_agent.token_sources import EnvToken, FileToken
from carnet_local.server import Response
from tests.support.platform import Platform
from tests.support.policies import policy

FORM = {
    "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
    "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
    "audience": "it",
}
WRAPPINGS = [
    ("{}", "utf-8"),
    ("{}\r\n", "utf-8-sig"),
    ("{}\r\n", "utf-16"),
    ("{}", "utf-16-be"),
    ('"{}"\n', "utf-8"),
    ("'bearer {}'", "utf-8"),
    ('Authorization: Bearer "{}"', "utf-8-sig"),
]
KEY = ec.derive_private_key(379, ec.SECP256R1())  # its x starts with a zero byte
JWK = ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "k"}
TOKEN = encode({"sub": "settle"}, KEY, "ES256", {"kid": "k"})
X = base64url_decode(JWK["x"])


def test_a_wrapped_token_is_one_token_to_routes_commands_agent_and_blocks(
    module_stack, module_platform, tmp_path
):
    stack, token, path = module_stack, module_platform.nomad(job="settle"), tmp_path / "token"
    stack.apply(policy(issuer=module_platform.issuer))

    def statuses():
        forms = (FORM | {"subject_token": text.format(token).encode(code)} for text, code in WRAPPINGS)
        return {stack.post("/v1/token", data=form).json().get("code") for form in forms}

    assert statuses() == {None}
    for text, encoding in WRAPPINGS:
        path.write_bytes(text.format(token).encode(encoding))
        assert FileToken(str(path)).read() == token
        stack.cli("explain", "--token-file", path, "--identity", "it").ok()
    stack.cli("block", "--token-file", path).ok()
    assert statuses() == {"blocked"}
    assert stack.exchange(module_platform.nomad(job="settle"), "it").status_code == 200


def test_a_variable_is_unwrapped_too(monkeypatch):
    monkeypatch.setenv("TOKEN", f'"Bearer {TOKEN}"')
    assert EnvToken("TOKEN").read() == TOKEN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({"value": TOKEN}), "it is JSON"),
        (base64.b64encode(TOKEN.encode()).decode(), "base64 once more"),
        (f"{TOKEN}\n{TOKEN}", "several tokens"),
        (f"export TOKEN={TOKEN}", "comes before"),
        (f"{TOKEN}%", "comes after"),
        (f"{TOKEN[:64]}\n{TOKEN[64:]}", "line break"),
        (f"{TOKEN}==", "not base64url"),
        (f"{TOKEN}.a.b", "encrypted"),
        (TOKEN[:60], "cut short"),
        (TOKEN[:-6], "copied whole"),
        ("/secrets/token", "name of a file"),
        ("$TOKEN", "name of a variable"),
        ("\0".join(TOKEN), "UTF-16"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_what_is_not_a_token_is_refused_with_its_cause(text, cause):
    with pytest.raises(Refusal, match=cause):
        UnverifiedToken.parse(text).signed_by(KeySet.parse({"keys": [JWK]}))


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"d": None, "n": None, "use": None},
        {"d": "", "alg": "", "oth": [], "key_ops": []},
        {"x": base64url_encode(X.lstrip(b"\0")).decode()},
        {"x": base64url_encode(b"\0" + X).decode()},
        {"y": base64.b64encode(base64url_decode(JWK["y"])).decode()},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_verifies_however_it_was_written_and_again_once_stored(change, encoding):
    assert X[0] == 0
    keys = KeySet.parse(json.dumps({"keys": [JWK | change]}).encode(encoding))
    assert not keys.has_secrets
    assert UnverifiedToken.parse(TOKEN).signed_by(KeySet.parse(keys.json)).kid == "k"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"d": JWK["x"]}, "private or symmetric"),
        ({"use": "enc"}, "its `use`"),
        ({"key_ops": ["encrypt"]}, "its `key_ops`"),
        ({"crv": "secp256k1"}, "its `crv`"),
        ({"alg": "RS256"}, "its `alg` is not ES256"),
        ({"x": None, "x5c": ["MII"]}, "does not read `x5c`"),
        ({"x": JWK["y"]}, "no P-256 public key"),
    ],
)
def test_a_skipped_key_has_a_reason(change, reason):
    with pytest.raises(Refusal, match=f"the key 'k' was skipped: .*{reason}"):
        UnverifiedToken.parse(TOKEN).signed_by(KeySet.parse({"keys": [JWK | change]}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(JWK), "must be inside"),
        ('{"jwks_uri": "https://id.fern.example/keys"}', "discovery document"),
        ("-----BEGIN PUBLIC KEY-----", "PEM"),
        ("<!doctype html>", "HTML"),
    ],
)
def test_what_is_not_a_key_set_is_refused_with_its_cause(text, cause):
    with pytest.raises(Refusal, match=cause):
        KeySet.parse(text)


def test_documents_with_a_bom_serve_and_doctor_and_explain_say_why_a_key_is_skipped(module_stack):
    weak = rsa.generate_private_key(65537, 1024).public_key()
    with Platform() as source:
        keys = [
            source.published[source.kid] | {"d": None},
            RSAAlgorithm.to_jwk(weak, as_dict=True) | {"kid": "old"},
        ]
        document = json.dumps({"jwks_uri": source.jwks_url, "keys": keys}).encode("utf-8-sig")
        source.fail(lambda request: Response(200, body=document))
        module_stack.apply(policy(issuer=source.issuer))
        assert module_stack.exchange(source.nomad(job="settle"), "it").status_code == 200
        path = module_stack.file("old", source.nomad(job="settle", header={"kid": "old"}))
        for command in (["doctor"], ["explain", "--token-file", path, "--identity", "it"]):
            assert "the key 'old' was skipped: it has 1024 bits" in module_stack.cli(*command).text


def test_other_scripts_are_quoted_as_text_and_what_would_deceive_is_escaped():
    assert quoted("设计 привет é") == "'设计 привет é'"
    assert quoted("\x1b \u202e \u3164 n\u0430me") == r"'\x1b \u202e \u3164 n\u0430me'"
