"""An agent's proof, bound to the request that carries it."""

from carnet.api.request import Request
from carnet.api.schemas.public import AGENT_SCHEME
from carnet.authn.proofs import Proof, verify_proof
from carnet.common.errors import Code, Refusal


def proof_of(request: Request, issuer: str) -> Proof:
    text = request.authorization(AGENT_SCHEME)
    if text is None:
        raise Refusal(Code.INVALID_PROOF, f"this route needs `Authorization: {AGENT_SCHEME} PROOF`")
    # The URL starts with our issuer, never with a header that the caller chose.
    return verify_proof(text, request.method, issuer + request.path, request.body(), request.now)
