"""KMS, as the keys function uses it: making, checking and deleting one keyring's keys."""

import json
from collections.abc import Callable, Iterator
from time import sleep
from typing import Any

from botocore.exceptions import ClientError
from cryptography.hazmat.primitives.serialization import load_der_public_key

from carnet.keys import public_keys
from carnet.keys.key_policy import key_policy, normalized
from carnet.keys.keyring import Intent, Kind, SigningKey
from carnet.keys.kms_private_key import KmsPrivateKey
from carnet.keys.orphan_keys import DELETION_DAYS, OrphanKey
from carnet.runtime import aws

KEYRING_TAG = "carnet:keyring"
INTENT_TAG = "carnet:intent"
KEY_SPECS: dict[Kind, str] = {"token": "RSA_2048", "root": "ECC_NIST_P256"}

NEW_KEY_PAUSE_SECONDS = (0.2, 0.5, 1, 2, 4)  # KMS may not know a key that it has just made
_ABSENT = ("NotFoundException", "KMSInvalidStateException")


class KmsKeyring:
    def __init__(self, name: str, signer_role_arn: str, keys_role_arn: str, timeout: float) -> None:
        self._name = name
        self._policies = {kind: key_policy(kind, signer_role_arn, keys_role_arn) for kind in KEY_SPECS}
        self._kms = aws.client("kms", timeout)
        # CreateKey has no idempotency token: a retry would make a second key.
        self._kms_once = aws.client("kms", 3 * timeout, attempts=1)

    def make_token_key(self, intent: Intent) -> SigningKey:
        with aws.calling("KMS"):
            arn = self._create(intent)
            return public_keys.token_key(arn, self._public_key(arn), intent.at)

    def make_root(self, intent: Intent, trust_domain: str, life: int) -> SigningKey:
        with aws.calling("KMS"):
            arn = self._create(intent)
            private_key: Any = KmsPrivateKey(self._kms, arn, self._public_key(arn))
        return public_keys.root_key(arn, private_key, trust_domain, intent.at, life)

    def is_enabled(self, arn: str) -> bool | None:
        """None if KMS knows no such key."""
        with aws.calling("KMS"):
            reply = _none_on(_ABSENT, self._kms.describe_key, KeyId=arn)
            return None if reply is None else reply["KeyMetadata"]["KeyState"] == "Enabled"

    def repair_policy(self, key: SigningKey) -> bool:
        """True if the policy was wrong."""
        wanted = self._policies[key.kind]
        with aws.calling("KMS"):
            actual = json.loads(self._kms.get_key_policy(KeyId=key.arn, PolicyName="default")["Policy"])
            if normalized(actual) == normalized(wanted):
                return False
            self._kms.put_key_policy(KeyId=key.arn, PolicyName="default", Policy=json.dumps(wanted))
        return True

    def destroy(self, arn: str) -> None:
        with aws.calling("KMS"):
            _none_on(_ABSENT, self._kms.schedule_key_deletion, KeyId=arn, PendingWindowInDays=DELETION_DAYS)

    def orphans(self, is_known: Callable[[str], bool]) -> list[OrphanKey]:
        """KMS cannot filter by tag, so this asks about each key of the account."""
        with aws.calling("KMS"):
            return [
                orphan for arn in self._all_keys() if not is_known(arn) and (orphan := self._as_orphan(arn))
            ]

    def _create(self, intent: Intent) -> str:
        tags = {KEYRING_TAG: self._name, INTENT_TAG: intent.id}
        reply = self._kms_once.create_key(
            Description=f"Carnet {intent.kind} key of {self._name}. Manage it with `carnet keys`.",
            KeySpec=KEY_SPECS[intent.kind],
            KeyUsage="SIGN_VERIFY",
            Policy=json.dumps(self._policies[intent.kind]),
            Tags=[{"TagKey": name, "TagValue": value} for name, value in tags.items()],
        )
        arn: str = reply["KeyMetadata"]["Arn"]
        return arn

    def _public_key(self, arn: str) -> Any:
        for pause in NEW_KEY_PAUSE_SECONDS:
            if reply := _none_on(_ABSENT, self._kms.get_public_key, KeyId=arn):
                break
            sleep(pause)
        else:
            reply = self._kms.get_public_key(KeyId=arn)
        return load_der_public_key(reply["PublicKey"])

    def _all_keys(self) -> Iterator[str]:
        start: dict[str, str] = {}
        while True:
            page = self._kms.list_keys(Limit=1000, **start)
            yield from (key["KeyArn"] for key in page["Keys"])
            if not page.get("Truncated"):
                return
            start = {"Marker": page["NextMarker"]}

    def _as_orphan(self, arn: str) -> OrphanKey | None:
        not_ours = ("AccessDeniedException", *_ABSENT)
        reply = _none_on(not_ours, self._kms.list_resource_tags, KeyId=arn)  # a page holds all 50 tags
        tags = {tag["TagKey"]: tag["TagValue"] for tag in reply["Tags"]} if reply else {}
        if tags.get(KEYRING_TAG) != self._name:
            return None
        reply = _none_on(not_ours, self._kms.describe_key, KeyId=arn)
        if not reply or reply["KeyMetadata"]["KeyState"] != "Enabled":
            return None
        return OrphanKey(arn, tags.get(INTENT_TAG), int(reply["KeyMetadata"]["CreationDate"].timestamp()))


def _none_on(codes: tuple[str, ...], call: Callable[..., Any], **parameters: object) -> Any:
    """The call's reply, or None if it fails with one of `codes`."""
    try:
        return call(**parameters)
    except ClientError as error:
        if aws.error_code(error) not in codes:
            raise
        return None
