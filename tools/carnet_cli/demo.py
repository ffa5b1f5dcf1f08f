"""The steps of `carnet demo`. Each result comes from a real reply, and an unexpected reply is an error."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import boto3
import google.auth
import jwt
import requests
from google.auth.transport.requests import AuthorizedSession

from carnet.api import routes
from carnet.api.schemas.admin import StopRequest
from carnet.api.schemas.public import JWT_TYPE, TOKEN_EXCHANGE
from carnet.identities.gcp import broker_account
from carnet_agent import files
from carnet_agent.commands.failures import CommandError
from carnet_authoring.policy_file import load_policy
from carnet_cli.local_stack import running_stack
from carnet_cli.operator import Operator
from carnet_cli.output import say
from carnet_local.sample import DemoSample
from carnet_local.stack import LocalStack

BUCKET = "fern-ledger"
HTTP_TIMEOUT_SECONDS = 30


def write_sample(sample: DemoSample, folder: Path) -> None:
    for name, text in sample.files.items():
        files.replace(folder / name, text.encode())


def run_demo(sample: DemoSample) -> None:
    with tempfile.TemporaryDirectory(prefix="carnet-demo-") as scratch:
        folder = Path(scratch)
        write_sample(sample, folder)
        with running_stack(load_policy(folder / "policy.yaml").compiled, port=0) as (stack, operator):
            say(f"Carnet is up at {stack.url}: its real functions, with stand-ins for the clouds.")
            say("The Nomad job payments/settle holds nothing but the token that Nomad gave it.")
            steps = _Steps(stack, operator, folder)
            steps.write_to_s3(folder / "settle.jwt")
            steps.upload_to_google(folder / "settle.jwt")
            steps.second_identity(folder / "settle.jwt")
            steps.another_job(folder / "report.jwt")
            steps.stop(folder / "settle.jwt", sample.settle_allocation)


class _Steps:
    def __init__(self, stack: LocalStack, operator: Operator, folder: Path) -> None:
        self._stack, self._operator, self._folder = stack, operator, folder

    def write_to_s3(self, token_file: Path) -> None:
        _step("1. Unmodified boto3 writes to S3, with two variables and no key")
        settings = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": routes.GET_AWS_CREDENTIALS.url(
                self._stack.url, identity="writer"
            ),
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(token_file),
        }
        os.environ.update(settings)
        for name, value in settings.items():
            _detail(f"{name}={value.removeprefix(f'{self._folder}{os.sep}')}")
        # Warm the function first: the SDK waits only two seconds, and a cold start can take longer.
        self._exchange(token_file, "vault")
        session: Any = boto3.Session()
        caller = session.client("sts").get_caller_identity()["Arn"]
        s3 = session.client("s3")
        s3.create_bucket(Bucket=BUCKET)
        s3.put_object(Bucket=BUCKET, Key="ledger.csv", Body=b"settled")
        _issued(f"wrote s3://{BUCKET}/ledger.csv as {caller.rpartition('/')[0]}")

    def upload_to_google(self, token_file: Path) -> None:
        _step("2. Unmodified google-auth uploads a file, from the same token")
        account = broker_account(self._stack.url, "uploader", str(token_file))
        (self._folder / "google.json").write_text(json.dumps(account))
        os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = str(self._folder / "google.json")
        os.environ["GOOGLE_CLOUD_PROJECT"] = "fern-payments"
        _detail(f"GOOGLE_APPLICATION_CREDENTIALS=google.json, whose token_url is {account['token_url']}")
        credentials, _ = google.auth.default(["https://www.googleapis.com/auth/devstorage.read_write"])
        storage = self._stack.clouds.google
        url = f"{storage.url}/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name=ledger.csv"
        AuthorizedSession(credentials).post(url, b"settled").raise_for_status()  # type: ignore[no-untyped-call]
        _issued(f"wrote gs://{BUCKET}/ledger.csv as {storage.objects[BUCKET, 'ledger.csv'].uploaded_by}")

    def second_identity(self, token_file: Path) -> None:
        _step("3. The same job takes another of its identities: a JWT for Vault")
        token = self._expect(token_file, "vault", None)["access_token"]
        discovery = requests.get(
            routes.GET_OPENID_CONFIGURATION.url(self._stack.url), timeout=HTTP_TIMEOUT_SECONDS
        ).json()
        key = jwt.PyJWKClient(discovery["jwks_uri"]).get_signing_key_from_jwt(token)
        claims = jwt.decode(token, key, ["RS256"], audience="vault.fern.example", issuer=self._stack.url)
        _issued(f"{claims['sub']} for {claims['aud']}, verified by discovery")

    def another_job(self, token_file: Path) -> None:
        _step("4. Another job, payments/report, asks for the writer role")
        refusal = self._expect(token_file, "writer", "no_matching_workload")
        _refused(refusal)
        line = next(line for line in self._stack.log("exchange") if refusal["request_id"] in line)
        nearest = json.loads(line)["detail"]["nearest"]
        for miss in nearest["mismatches"]:
            wanted = (
                f"{miss['attribute']} is {miss['actual']}, and {nearest['workload']} wants {miss['expected']}"
            )
            _detail(f"The audit log says why: {wanted} (policy.yaml, line {nearest['line']})")

    def stop(self, token_file: Path, allocation: str) -> None:
        _step("5. An operator stops the first job's allocation, whose token is still valid")
        _detail(f"carnet allocations stop west {allocation}")
        self._operator.call(routes.STOP_ALLOCATION, StopRequest("west", allocation))
        _refused(self._expect(token_file, "writer", "allocation_stopped"))
        _detail("Credentials that were already issued live until they expire.")

    def _expect(self, token_file: Path, identity: str, code: str | None) -> Any:
        reply = self._exchange(token_file, identity)
        if reply.get("code") != code:
            raise CommandError(
                f"the demo expected {code or 'a token'}, but got {reply.get('code', 'a token')}"
            )
        return reply

    def _exchange(self, token_file: Path, identity: str) -> Any:
        form = {
            "grant_type": TOKEN_EXCHANGE,
            "subject_token": token_file.read_text(),
            "subject_token_type": JWT_TYPE,
            "audience": identity,
        }
        return requests.post(
            routes.EXCHANGE_TOKEN.url(self._stack.url), form, timeout=HTTP_TIMEOUT_SECONDS
        ).json()


def _step(title: str) -> None:
    say()
    say(title, colour="cyan")


def _detail(line: str) -> None:
    say(f"   {line}")


def _issued(line: str) -> None:
    say(f"   ok       {line}", colour="green")


def _refused(reply: dict[str, str]) -> None:
    say(f"   refused  {reply['code']}: {reply['error_description']}", colour="red")
