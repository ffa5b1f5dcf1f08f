"""The local stack refuses what AWS refuses and moto would let through, and runs functions as Lambda does."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import boto3
import pytest
import requests
from botocore.exceptions import ClientError
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from carnet.common.limits import HOUR
from carnet_local.sample import SampleCluster
from carnet_local.workers import FunctionError

RS256 = "RSASSA_PKCS1_V1_5_SHA_256"


def code_of(call, **arguments):
    with pytest.raises(ClientError) as raised:
        call(**arguments)
    return raised.value.response["Error"]["Code"]


def test_a_fresh_deploy_has_an_active_key_and_the_next_published(stack):
    assert stack.get("/.well-known/openid-configuration").json()["issuer"] == stack.url
    keys = {key["kid"]: key["state"] for key in stack.cli("keys", "list", "--json").json["keys"]}
    assert sorted(keys.values()) == ["active", "prepared"]
    assert {key["kid"] for key in stack.get("/.well-known/jwks.json").json()["keys"]} == keys.keys()
    assert stack.exchange(SampleCluster().start("settle")[1], "vault").json()["code"] == "no_policy"


def test_s3_takes_only_live_credentials_from_sts(stack):
    cluster = SampleCluster()
    stack.apply(cluster.policy)
    issued = stack.aws_credentials(cluster.start("settle")[1], "writer").json()
    key, secret, token = issued["AccessKeyId"], issued["SecretAccessKey"], issued["Token"]
    session = boto3.Session()

    def s3(*credentials):
        return session.client("s3", None, None, True, None, stack.aws_server.url, *credentials)

    s3(key, secret, token).create_bucket(Bucket="ledger")
    s3(key, secret, token).put_object(Bucket="ledger", Key="a b/é+%.csv", Body=b"settled")
    assert s3(key, secret, token).get_object(Bucket="ledger", Key="a b/é+%.csv")["Body"].read() == b"settled"
    assert code_of(s3("AKIAMADEUP", secret).list_buckets) == "InvalidAccessKeyId"
    assert code_of(s3(key, "wrong", token).list_buckets) == "SignatureDoesNotMatch"
    assert code_of(s3(key, secret).list_buckets) == "InvalidToken"
    assert requests.get(f"{stack.aws_server.url}/{stack.bucket}/public/jwks.json").status_code == 403
    stack.advance(HOUR + 60)
    assert code_of(s3(key, secret, token).list_buckets) == "InvalidAccessKeyId"


def test_kms_signs_a_digest_as_aws_does(stack):
    kms = stack.client("kms")
    key = kms.create_key(KeySpec="RSA_2048", KeyUsage="SIGN_VERIFY")["KeyMetadata"]["Arn"]
    digest = {
        "KeyId": key,
        "SigningAlgorithm": RS256,
        "MessageType": "DIGEST",
        "Message": hashlib.sha256(b"text").digest(),
    }
    public = serialization.load_der_public_key(kms.get_public_key(KeyId=key)["PublicKey"])
    public.verify(kms.sign(**digest)["Signature"], b"text", padding.PKCS1v15(), hashes.SHA256())

    assert code_of(kms.sign, **digest | {"Message": b"no digest"}) == "ValidationException"
    assert (
        code_of(kms.sign, **digest | {"Message": b"x" * 4097, "MessageType": "RAW"}) == "ValidationException"
    )
    assert code_of(kms.sign, **digest | {"SigningAlgorithm": "ECDSA_SHA_256"}) == "InvalidKeyUsageException"
    kms.disable_key(KeyId=key)
    assert code_of(kms.sign, **digest) == "DisabledException"
    kms.schedule_key_deletion(KeyId=key)
    assert code_of(kms.sign, **digest) == "KMSInvalidStateException"
    assert code_of(kms.get_public_key, KeyId=key) == "KMSInvalidStateException"
    assert code_of(kms.schedule_key_deletion, KeyId=key) == "KMSInvalidStateException"


def test_a_conditional_write_has_one_winner(stack):
    def claim(_):
        try:
            item = {"pk": {"S": "race"}, "sk": {"S": "-"}}
            return bool(
                table.put_item(
                    TableName=stack.table, Item=item, ConditionExpression="attribute_not_exists(pk)"
                )
            )
        except table.exceptions.ConditionalCheckFailedException:
            return False

    table = stack.client("dynamodb")
    with ThreadPoolExecutor(10) as threads:
        assert sum(threads.map(claim, range(20))) == 1


def test_a_line_is_in_cloudwatch_when_its_reply_arrives(stack):
    request_id = stack.exchange("junk", "vault").json()["request_id"]
    group = stack.functions["exchange"].spec.log_group
    [event] = stack.client("logs").filter_log_events(logGroupName=group, filterPattern=f'"{request_id}"')[
        "events"
    ]
    assert json.loads(event["message"])["outcome"] == "refused"


def test_instances_stay_warm_and_share_no_memory(stack):
    cluster = SampleCluster()
    stack.apply(cluster.policy)
    _, token = cluster.start("settle")

    def loads_the_policy():
        with stack.recording("exchange") as calls:
            assert stack.exchange(token, "vault").ok
        return "s3:GetObject" in [call.name for call in calls]

    assert (loads_the_policy(), loads_the_policy()) == (True, False)
    with stack.instance(1):
        assert loads_the_policy()
    stack.cold()
    assert loads_the_policy()


def test_a_function_that_raises_dies_or_overruns_is_an_error_and_the_next_event_works(stack, monkeypatch):
    def error_type(event):
        with pytest.raises(FunctionError) as raised:
            stack.invoke("keys", event)
        return raised.value.payload["errorType"]

    assert error_type({"action": "no such action"}) == "ValidationError"
    assert "Traceback (most recent call last):" in stack.log("keys")
    with stack.fail("dynamodb", lambda call: stack.cold("keys")):
        assert error_type({"action": "maintain"}) == "Runtime.ExitError"
    keys = stack.functions["keys"]
    with stack.fail("dynamodb", "hang"), monkeypatch.context() as patch:
        patch.setattr(keys, "spec", replace(keys.spec, timeout=1))
        assert error_type({"action": "maintain"}) == "Sandbox.Timedout"
    stack.cold()
    assert len(stack.invoke("keys", {"action": "list"})["keys"]["keys"]) == 2


def test_schedules_run_by_themselves(stack, monkeypatch):
    monkeypatch.setattr("carnet_local.stack.MINUTE", 0.01)
    ran = Event()
    stack.fail("dynamodb", lambda call: ran.set(), function="exchange")
    with stack.scheduled():
        assert ran.wait(60)
    assert stack.calls("keys") == []
