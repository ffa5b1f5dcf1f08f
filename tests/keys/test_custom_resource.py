"""The keys function as CloudFormation calls it."""

import json
import threading

import pytest

from carnet.common.errors import Unavailable
from carnet.keys.custom_resource import TIME_TO_ANSWER
from carnet.runtime import http
from tests.support.keys.memory_aws import aws_error
from tests.support.keys.rings import ISSUER
from tests.support.keys.world import KEYS_ROLE, SIGNER_ROLE

OTHER = "https://id.oak.example"
SUCCESS = {
    "Status": "SUCCESS",
    "PhysicalResourceId": "carnet-keyring",
    "StackId": "stack-1",
    "RequestId": "request-1",
    "LogicalResourceId": "Keyring",
}


@pytest.mark.parametrize("resolves", [True, False])
def test_a_deploy_ends_with_one_key_active_and_the_next_published(empty_world, resolves):
    world = empty_world
    world.resolves = resolves
    assert world.cloudformation() == SUCCESS
    world.assert_settled()
    assert world.key("prepared").readable_since == (world.now if resolves else None)
    assert world.head.root is None
    assert world.metrics == {"RotationOverdueSeconds": 0}


def test_delete_keeps_the_keys_and_a_new_stack_adopts_them(world):
    before = world.save()
    assert world.cloudformation("Delete") == SUCCESS
    assert world.save() == before

    head = world.head
    world.configure(signer_role_arn=f"{SIGNER_ROLE}-2", keys_role_arn=f"{KEYS_ROLE}-2")
    assert world.cloudformation() == SUCCESS
    assert (world.head, len(world.kms.keys)) == (head, 4)
    for key in world.kms.keys.values():
        assert json.dumps(f"{SIGNER_ROLE}-2") in key["Policy"]
        assert json.dumps(SIGNER_ROLE) not in key["Policy"]


@pytest.mark.parametrize("request_type", ["Create", "Update"])
@pytest.mark.parametrize("allow", [{}, {"AllowIssuerChange": "false"}])
def test_a_changed_issuer_is_refused(world, request_type, allow):
    before = world.save()
    answer = world.cloudformation(request_type, Issuer=OTHER, **allow)
    assert (answer["Status"], answer["PhysicalResourceId"]) == ("FAILED", "carnet-keyring")
    assert "AllowIssuerChange=true" in answer["Reason"]
    world.configure(issuer=OTHER)  # the function's environment changes before the stack rolls back
    world.maintain()
    assert world.s3.objects == before[2]


def test_an_allowed_change_of_issuer_is_published_and_can_be_rolled_back(world):
    allowed = {"Issuer": OTHER, "AllowIssuerChange": "true"}
    assert world.cloudformation("Update", **allowed) == SUCCESS
    assert world.document("openid-configuration")["jwks_uri"] == f"{OTHER}/.well-known/jwks.json"
    assert world.cloudformation("Update", old=allowed) == SUCCESS
    assert world.document("openid-configuration")["issuer"] == ISSUER


@pytest.mark.parametrize(("denials", "status"), [(3, "SUCCESS"), (10_000, "FAILED")])
def test_a_new_roles_permissions_are_waited_for_but_not_for_ever(empty_world, denials, status):
    left = list(range(denials))

    def denied(name, call):
        if name == "create_key" and left:
            raise aws_error("AccessDeniedException", left.pop())
        return call()

    empty_world.around = denied
    answer = empty_world.cloudformation()
    assert answer["Status"] == status
    assert status == "SUCCESS" or "AccessDeniedException" in answer["Reason"]


def test_a_hang_is_answered_before_the_function_times_out(empty_world):
    released = threading.Event()

    def hang(name, call):
        released.wait()
        raise SystemExit

    empty_world.around = hang
    answer = empty_world.cloudformation(seconds=TIME_TO_ANSWER + 0.05)
    released.set()
    assert (answer["Status"], "not ready in time" in answer["Reason"]) == ("FAILED", True)


def test_a_bug_is_answered_too(empty_world):
    assert empty_world.cloudformation(Issuer=None, AllowIssuerChange="true")["Status"] == "FAILED"


def test_the_answer_is_sent_again_if_it_does_not_arrive(world, monkeypatch):
    deliver, outcomes = http.request, [Unavailable("no route"), http.Reply(503, b"")]

    def unreliable(*arguments, **options):
        outcome = outcomes.pop() if outcomes else deliver(*arguments, **options)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(http, "request", unreliable)
    world.answers.clear()
    assert world.cloudformation("Delete") == SUCCESS
