"""A local stack with the cloud policy, and ways to misconfigure its stand-in clouds."""

import json
from functools import cached_property

import boto3

from tests.support.clouds import cloud_policy


class Deployment:
    def __init__(self, stack, platform):
        self.stack, self.platform, self.clouds = stack, platform, stack.clouds
        self.policy = cloud_policy.policy(platform.issuer)
        self.name = stack.url.removeprefix("http://")
        self.provider = f"arn:aws:iam::111122223333:oidc-provider/{self.name}"

    def apply(self, old="", new=""):
        assert old in self.policy
        self.stack.apply(self.policy.replace(old, new))

    def doctor(self, *flags, **options):
        return self.stack.cli("doctor", *flags, **options)

    def findings(self, status, *flags, **options):
        """Runs `carnet doctor`. Returns its exit code, and its findings that have this status."""
        result = self.doctor("--json", *flags, **options)
        checks = [one for one in json.loads(result.out)["checks"] if one["status"] == status]
        assert all(one["fix"] for one in checks) or status == "ok"
        return result.code, [f"{one['check']}, {one['subject']}: {one['message']}" for one in checks]

    @cached_property
    def iam(self):
        """An IAM client for the account that holds most of the roles."""
        keys = self.stack.client("sts").assume_role(
            RoleArn=f"{cloud_policy.ROLE}admin", RoleSessionName="admin"
        )
        return boto3.client(
            "iam",
            aws_access_key_id=keys["Credentials"]["AccessKeyId"],
            aws_secret_access_key=keys["Credentials"]["SecretAccessKey"],
            aws_session_token=keys["Credentials"]["SessionToken"],
        )

    def edit_trust(self, old, new, role="settle-writer"):
        text = json.dumps(self.iam.get_role(RoleName=role)["Role"]["AssumeRolePolicyDocument"])
        assert old in text
        self.iam.update_assume_role_policy(RoleName=role, PolicyDocument=text.replace(old, new))
