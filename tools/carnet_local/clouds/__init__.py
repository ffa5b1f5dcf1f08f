"""Stand-ins for AWS STS, Google and Microsoft Entra.

Each finds our keys by discovery, verifies every token, and enforces what `carnet trust` gives for the policy.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self
from wsgiref.types import WSGIApplication

from carnet.policy.model import Policy
from carnet_local.clouds.aws import Aws
from carnet_local.clouds.entra import Entra
from carnet_local.clouds.google import Google
from carnet_local.clouds.serving import self_signed, serving
from carnet_local.clouds.standin import Fault
from carnet_local.clouds.verifier import Verifier

__all__ = ["Fault", "StandIns"]


class StandIns:
    def __init__(self, issuer: str, directory: Path, clock: Callable[[], float] = time.time) -> None:
        self.clock_offset = 0.0
        self.ca_file = directory / "stand-ins.pem"
        self._verifier = Verifier(issuer, lambda: clock() + self.clock_offset)
        self.aws = Aws(self._verifier)
        self.google = Google(self._verifier)
        self.entra = Entra(self._verifier)
        self._clouds = (self.aws, self.google, self.entra)
        self._servers = ExitStack()

    def start(self) -> Self:
        """Serves Google and Entra. AWS is served by whoever serves `front`."""
        tls = self_signed(self.ca_file)  # MSAL, and google-auth when it impersonates, refuse plain HTTP
        self.google.url = self._servers.enter_context(serving(self.google))
        self.google.iam_url = self._servers.enter_context(serving(self.google, tls))
        self.entra.url = self._servers.enter_context(serving(self.entra, tls))
        return self

    def stop(self, *_: object) -> None:
        for cloud in self._clouds:
            cloud.fail(None)
        self._servers.close()

    __enter__, __exit__ = start, stop

    def front(self, moto: WSGIApplication) -> WSGIApplication:
        """What to serve at `AWS_ENDPOINT_URL`. `moto` must run in this process."""
        return self.aws.in_front_of(moto)

    @property
    def function_environment(self) -> dict[str, str]:
        return {
            **self._google_urls,
            "CARNET_ENTRA_URL": self.entra.url,
            "CARNET_CLOUD_CA_PEM": self.ca_file.read_text(),
        }

    @property
    def user_environment(self) -> dict[str, str]:
        return {
            **self._google_urls,
            "API_ENDPOINT_OVERRIDE": self.google.url,  # STORAGE_EMULATOR_HOST would drop the credentials
            "AZURE_AUTHORITY_HOST": self.entra.url,
            "CARNET_LOCAL_CA": str(self.ca_file),
        }

    def trust(self, policy: Policy | None) -> None:
        """Replaces each cloud's trust, and with it whatever a test has altered."""
        for cloud in self._clouds:
            cloud.trust(policy)

    def forget_keys(self) -> None:
        self._verifier.forget_keys()

    def reset(self) -> None:
        self.clock_offset = 0.0
        self.forget_keys()
        for cloud in self._clouds:
            cloud.reset()

    @property
    def _google_urls(self) -> dict[str, str]:
        return {"CARNET_GOOGLE_STS_URL": self.google.url, "CARNET_GOOGLE_IAM_URL": self.google.iam_url}
