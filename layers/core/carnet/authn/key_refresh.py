"""The scheduled refresh of fetched keys, and the ages that the alarms watch."""

from concurrent.futures import ThreadPoolExecutor

from carnet.authn.key_cache import FetchedKeys
from carnet.authn.tokens import ClaimedSource
from carnet.common.errors import Refusal
from carnet.common.limits import SOURCE_KEYS_USABLE
from carnet.runtime import aws
from carnet.sources.base import TokenSource
from carnet.sources.key_settings import DiscoveryKeys, UrlKeys
from carnet.storage import layout
from carnet.storage.head import Head

PATIENCE = 8.0  # nobody is waiting, so a slow source gets longer than in a request


def refresh_sources(head: Head, now: float) -> dict[str, float]:
    """Returns the metrics to publish."""
    try:
        policy = head.read([], now)[0].index.policy
    except Refusal:
        return {"SourceKeysAgeSeconds": 0, "BridgeSilenceSeconds": 0}  # no policy yet
    sources = [
        ClaimedSource(name, source)
        for name, source in policy.sources.items()
        if isinstance(source, TokenSource)
    ]

    def age_after_refresh(claimed: ClaimedSource) -> float:
        keys = FetchedKeys(head.table, claimed, PATIENCE)
        if not keys.fetch(now):
            keys.load(now)
        return min(now - keys.as_of, SOURCE_KEYS_USABLE)

    fetched = [claimed for claimed in sources if isinstance(claimed.source.keys, DiscoveryKeys | UrlKeys)]
    with ThreadPoolExecutor(aws.PARALLEL_CALLS) as pool:
        ages = list(pool.map(age_after_refresh, fetched))
    bridged = [layout.heartbeat(name) for name, source in sources if source.reported_by]
    heard = head.table.read(bridged, now)
    silences = [now - beat.at for key in bridged if (beat := heard[key])]
    return {"SourceKeysAgeSeconds": max(ages, default=0), "BridgeSilenceSeconds": max(silences, default=0)}
