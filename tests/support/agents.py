"""An agent written from the HTTP reference alone, so that it checks the broker and not our own client."""

import base64
import hashlib
import json
import time
import uuid

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from carnet.api import routes
from carnet.api.schemas.admin import JoinTokenRequest, RegisterRequest


def join_token(stack, attestor, **options):
    return stack.admin.call(routes.MAKE_JOIN_TOKEN, JoinTokenRequest(attestor, **options)).token


def joined(stack, attestor):
    agent = HttpAgent(stack)
    reply = agent.attest(attestor, join_token(stack, attestor))
    assert reply.status_code == 200, reply.text
    return agent


class HttpAgent:
    def __init__(self, stack):
        self.stack = stack
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.id = self.handle = None

    def proof(self, method, path, body, header=None, **claims):
        jwk = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        usual = {
            "htm": method,
            "htu": self.stack.url + path.partition("?")[0],
            "iat": int(time.time()),
            "jti": str(uuid.uuid4()),
            "bh": base64.urlsafe_b64encode(hashlib.sha256(body).digest()).rstrip(b"=").decode(),
            "sub": self.handle,
        }
        payload = {name: value for name, value in (usual | claims).items() if value is not None}
        headers = {"typ": "carnet-agent+jwt", "jwk": jwk} | (header or {})
        return jwt.encode(payload, self.key, "ES256", headers)

    def call(self, method, path, body=None, **proof):
        """Keywords replace the proof's claims, or with `header`, its header."""
        data = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
        authorization = f"Carnet-Agent {self.proof(method, path, data, **proof)}"
        headers = {"Authorization": authorization, "Content-Type": "application/json"}
        return self.stack.request(method, path, data=data, headers=headers)

    def attest(self, attestor, evidence):
        reply = self.call("POST", "/v1/agents/attest", {"attestor": attestor, "evidence": evidence}, sub=None)
        if reply.ok:
            self.id, self.handle = reply.json()["agent_id"], reply.json()["handle"]
        return reply

    def fetch(self, *items):
        """Each item is (source, allocation, identity)."""
        identities = [dict(zip(("source", "allocation", "identity"), item, strict=True)) for item in items]
        return self.call("POST", "/v1/identities", {"identities": identities})

    def allocations(self):
        return self.call("GET", "/v1/agents/allocations")

    def report(self, source, *allocations, **proof):
        return self.call("POST", f"/v1/sources/{source}/allocations", {"allocations": allocations}, **proof)

    def push(self, source, jwks, **proof):
        return self.call("PUT", f"/v1/sources/{source}/keys", jwks, **proof)

    def place(self, source, allocation, **attributes):
        """As an operator, on this agent."""
        request = RegisterRequest(source, allocation, self.id, attributes)
        return self.stack.admin.call(routes.REGISTER_ALLOCATION, request)
