"""The operator's key routes. The keys function does the work; the audit line is written here."""

from carnet.api.audit import AuditTrail
from carnet.api.request import Request
from carnet.api.router import Router
from carnet.api.schemas.keys import KeyList, ListKeys, Revoke, RevokeRequest, Rotate, RotateRequest
from carnet.keys.function_client import KeysFunction


def add_key_routes(api: Router, keys_function: KeysFunction) -> None:
    @api.route("GET /v1/admin/keys")
    def list_keys(request: Request, trail: AuditTrail) -> KeyList:
        return keys_function.run(ListKeys())

    @api.route("POST /v1/admin/keys/rotate")
    def rotate(request: Request, trail: AuditTrail) -> KeyList:
        asked = request.json(RotateRequest)
        trail.request.target = {"kind": asked.kind, "emergency": asked.emergency}
        listed = keys_function.run(Rotate(asked))
        active = (key.kid for key in listed.keys if (key.kind, key.state) == (asked.kind, "active"))
        trail.request.kid = next(active, None)
        return listed

    @api.route("POST /v1/admin/keys/revoke")
    def revoke(request: Request, trail: AuditTrail) -> KeyList:
        asked = request.json(RevokeRequest)
        trail.request.target = {"kid": asked.kid}
        return keys_function.run(Revoke(asked))
