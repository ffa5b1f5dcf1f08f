"""The scheduled refresh of sources' keys. It also publishes the ages that the alarms watch."""

from concurrent.futures import ThreadPoolExecutor

from carnet.authn.key_cache import FetchedKeys
from carnet.authn.tokens import ClaimedSource
from carnet.common.errors import Refusal
from carnet.common.limits import SOURCE_KEYS_USABLE
from carnet.runtime import aws
from carnet.runtime.telemetry import publish_metrics
from carnet.sources.key_settings import DiscoveryKeys, UrlKeys
from carnet.storage import layout
from carnet.storage.head import Head

FETCH_TIMEOUT_SECONDS = 8.0  # longer than in a request, since no caller is waiting


def refresh_sources(head: Head, stack: str, now: float) -> dict[str, float]:
    """Publishes the metrics, and returns them too."""
    metrics = _refresh(head, now)
    publish_metrics(stack, metrics)
    return metrics


def _refresh(head: Head, now: float) -> dict[str, float]:
    try:
        policy = head.read([], now)[0].index.policy
    except Refusal:
        return {"SourceKeysAgeSeconds": 0, "BridgeSilenceSeconds": 0}  # no policy yet
    sources = [ClaimedSource(name, source) for name, source in policy.token_sources.items()]

    def age_after_refresh(claimed: ClaimedSource) -> float:
        keys = FetchedKeys(head.table, claimed, FETCH_TIMEOUT_SECONDS)
        if not keys.fetch(now):
            keys.load(now)
        return min(now - keys.as_of, SOURCE_KEYS_USABLE)

    fetched = [claimed for claimed in sources if isinstance(claimed.source.keys, DiscoveryKeys | UrlKeys)]
    with ThreadPoolExecutor(aws.PARALLEL_CALLS) as pool:
        ages = list(pool.map(age_after_refresh, fetched))
    bridged = [layout.heartbeat(name) for name, source in sources if source.reported_by]
    heartbeats = head.table.read(bridged, now)
    silences = [now - heartbeat.at for key in bridged if (heartbeat := heartbeats[key])]
    return {"SourceKeysAgeSeconds": max(ages, default=0), "BridgeSilenceSeconds": max(silences, default=0)}
