"""AWS credentials in the JSON that an SDK expects from a `credential_process`."""

import msgspec

from carnet.api.schemas.public import Signed
from carnet_agent.batch import wrong_type


def credential_process_json(signed: Signed) -> bytes:
    """Raises `Refusal` unless `signed` holds AWS keys.

    It looks for the keys, so that `carnet credential-process` need not import the identity types.
    """
    given = signed.credential
    if given is None or given.AccessKeyId is None:
        raise wrong_type(signed, "aws")
    fields = {
        "Version": 1,
        "AccessKeyId": given.AccessKeyId,
        "SecretAccessKey": given.SecretAccessKey,
        "SessionToken": given.Token,
        "Expiration": given.Expiration,
        "AccountId": given.AccountId,
    }
    return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})
