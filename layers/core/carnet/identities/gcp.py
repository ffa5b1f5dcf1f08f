"""Google's `external_account` file, which tells its clients where a token is and who exchanges it."""

from typing import Any

GOOGLE_TOKEN_URL = "https://sts.googleapis.com/v1/token"
GOOGLE_IMPERSONATION_URL = (
    "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{}:generateAccessToken"
)


def external_account(
    audience: str, token_url: str, token_file: str, impersonation_url: str | None = None
) -> dict[str, Any]:
    """With the broker as `token_url`, `audience` names an identity, and the broker impersonates."""
    return {
        "type": "external_account",
        "audience": audience,
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": token_url,
        "credential_source": {"file": token_file},
        **({"service_account_impersonation_url": impersonation_url} if impersonation_url else {}),
    }
