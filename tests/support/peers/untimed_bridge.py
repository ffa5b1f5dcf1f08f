"""`carnet bridge` without its periodic reconciliation, so that a test can tell how a stop was found.

A real bridge reconciles every minute, which would hide a broken watch from any test that waits that long.
This one reconciles only at its start and after a gap in the watch. It can also do without one of the two
ways to find a stop. It logs `WATCHING` and `RECONCILED`, for tests to wait on.
"""

import logging
import sys
import threading
from functools import partial

from carnet_agent.bridge import service
from carnet_agent.bridge.kubernetes.cluster import KubernetesCluster
from carnet_agent.bridge.nomad.cluster import NomadCluster
from carnet_cli.main import main

WATCHING, RECONCILED = "the watch is open", "a reconciliation is complete"
WATCH_ONLY, RECONCILE_ONLY, BOTH = "watch-only", "reconcile-only", "both"

log = logging.getLogger("carnet")


def command(finds_stops_by):
    """Takes the place of `carnet` in a command line."""
    return [sys.executable, "-P", __file__, finds_stops_by]


def _logging_after(method, message):
    def logged(self):
        result = method(self)
        log.info(message)
        return result

    return logged


def _silent_watch(_cluster):
    return iter(threading.Event().wait, None)


def _patch(finds_stops_by):
    service.BridgeIntervals = partial(service.BridgeIntervals, reconcile_seconds=threading.TIMEOUT_MAX)
    if finds_stops_by == WATCH_ONLY:
        service.Bridge.reconcile = lambda _bridge: None
    else:
        service.Bridge.reconcile = _logging_after(service.Bridge.reconcile, RECONCILED)
    for cluster in (KubernetesCluster, NomadCluster):
        if finds_stops_by == RECONCILE_ONLY:
            cluster.watch_stops = _silent_watch
        else:
            cluster.watch_stops = _logging_after(cluster.watch_stops, WATCHING)


if __name__ == "__main__":
    _patch(sys.argv.pop(1))
    main()
