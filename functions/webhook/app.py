"""Kubernetes admission. Anyone may call it, so it knows of the policy only a source's audience and label."""

from typing import Any

from carnet.admission.changes import Denial
from carnet.admission.objects import AdmissionReply, AdmissionReview
from carnet.admission.review import allow, changes_for, deny
from carnet.admission.settings import ClusterSettings
from carnet.api.audit import AuditTrail, note_failure
from carnet.api.replies import Reply
from carnet.api.request import Request
from carnet.api.router import Router
from carnet.common.errors import Code, quoted
from carnet.common.limits import MAX_ADMISSION_REVIEW
from carnet.runtime.settings import Settings, from_environment
from carnet.sources.kubernetes import KubernetesSource
from carnet.storage import layout
from carnet.storage.bucket import Bucket
from carnet.storage.policies import PolicyStore
from carnet.storage.table import Table


class WebhookSettings(Settings, frozen=True, kw_only=True):
    agent_image: str = ""


settings = from_environment(WebhookSettings)
table = Table(settings.table, settings.aws_timeout)
policies = PolicyStore(Bucket(settings.bucket, settings.aws_timeout))
api = Router(settings.stack, "webhook")


@api.route("POST /v1/admission/{source}")
def admit(request: Request, trail: AuditTrail) -> AdmissionReply:
    review = request.json(AdmissionReview, MAX_ADMISSION_REVIEW)
    try:
        return allow(review, changes_for(review.request, lambda: _cluster(request, trail)))
    except Denial as denial:
        note_failure(trail.request, denial)
        return deny(review, denial)


def _cluster(request: Request, trail: AuditTrail) -> ClusterSettings:
    name = request.parameters["source"]
    head = table.read([layout.POLICY_HEAD], request.now)[layout.POLICY_HEAD]
    source = policies.policy_index(head.version).policy.sources.get(name) if head else None
    if not isinstance(source, KubernetesSource):
        message = f"the webhook's URL names {quoted(name)}, which is no kubernetes source in the policy"
        raise Denial(message, Code.UNKNOWN_SOURCE)
    trail.request.source = name
    return ClusterSettings(settings.issuer, source.audience, source.app_label, settings.agent_image)


def handler(event: dict[str, Any], context: object) -> Reply:
    return api.handle(event)
