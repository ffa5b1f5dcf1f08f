"""The Kubernetes admission webhook. It writes nothing, and cannot sign."""

from typing import Any

from carnet.admission.webhook import Webhook, WebhookSettings
from carnet.api import routes
from carnet.api.replies import Reply
from carnet.api.router import Router
from carnet.runtime.settings import from_environment

settings = from_environment(WebhookSettings)

router = Router(settings.stack, "webhook")
router.add(routes.ADMIT, Webhook(settings).admit)


def handler(event: dict[str, Any], context: object) -> Reply:
    return router.handle(event)
