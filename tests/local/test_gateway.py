"""The local gateway treats a request as API Gateway does."""

import base64
import http.client
import time

import pytest
import requests
import time_machine
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from carnet_local.gateway import MAX_EVENT, Gateway
from carnet_local.server import Server
from carnet_local.signatures import Principal
from carnet_local.template import Template
from carnet_local.workers import FunctionError
from tests.support.replay import PARAMETERS, samples

ACCOUNT = "111122223333"
OPERATOR = Principal.new(f"arn:aws:iam::{ACCOUNT}:user/operator")
STRANGER = Principal.new("arn:aws:iam::444455556666:user/operator")


def echo(function, event):
    if "fail" in event["rawQueryString"]:
        raise FunctionError({"errorType": "KeyError", "errorMessage": "a secret"})
    return {"function": function, **event}


@pytest.fixture(scope="module")
def url():
    principals = {principal.access_key: principal for principal in (OPERATOR, STRANGER)}
    with Server() as server:
        server.start(
            Gateway(Template(ACCOUNT, server.url, PARAMETERS).routes(), ACCOUNT, principals.get, echo)
        )
        yield server.url


def test_an_event_has_the_shape_of_the_samples(url):
    event, sample = requests.post(f"{url}/v1/token", {"a": "b"}).json(), samples()["exchange/token"]
    assert event.pop("function") == "exchange"
    assert (event.keys(), event["requestContext"].keys()) == (sample.keys(), sample["requestContext"].keys())


@pytest.mark.parametrize(
    ("content_type", "in_base64"),
    [
        ("application/x-www-form-urlencoded", True),
        ("", True),
        ("application/json; charset=utf-8", False),
        ("text/plain", False),
    ],
)
def test_only_text_arrives_as_it_was_sent(url, content_type, in_base64):
    event = requests.post(f"{url}/v1/token", b"a=b", headers={"Content-Type": content_type}).json()
    assert (event["isBase64Encoded"], event["body"]) == (in_base64, "YT1i" if in_base64 else "a=b")


def test_a_chunked_body_arrives_whole(url):
    assert base64.b64decode(requests.post(f"{url}/v1/token", iter([b"a=", b"b"])).json()["body"]) == b"a=b"


def test_the_path_is_decoded_and_the_query_is_not(url):
    event = requests.get(f"{url}/v1/aws/credentials/a%20b/c?x=1%202&x=3").json()
    assert event["routeKey"] == "GET /v1/aws/credentials/{identity+}"
    assert (event["rawPath"], event["pathParameters"]) == ("/v1/aws/credentials/a b/c", {"identity": "a b/c"})
    assert (event["rawQueryString"], event["queryStringParameters"]) == ("x=1%202&x=3", {"x": "1 2,3"})


def test_repeated_headers_are_joined(url):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.putrequest("GET", "/.well-known/jwks.json")
    connection.putheader("X-Twice", "1")
    connection.putheader("x-twice", "2")
    connection.endheaders()
    assert b'"x-twice":"1,2"' in connection.getresponse().read()
    connection.close()


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /",
        "GET /v1/token",
        "PURGE /v1/token",
        "POST /v1/token/",
        "POST /v1/admission/a/b",
        "GET /v1/aws/credentials/",
    ],
)
def test_other_routes_do_not_exist(url, request_line):
    method, path = request_line.split()
    reply = requests.request(method, url + path)
    assert (reply.status_code, reply.json()) == (404, {"message": "Not Found"})


@pytest.mark.parametrize(("size", "status"), [(9_900, 200), (10_240, 413), (12 * 1024, 413)])
def test_headers_have_api_gateways_limit(url, size, status):
    assert (
        requests.get(f"{url}/v1/aws/credentials/writer", headers={"Authorization": "x" * size}).status_code
        == status
    )


def test_lambdas_limit_counts_base64(url):
    assert requests.post(f"{url}/v1/token", b"x" * (MAX_EVENT * 3 // 4 + 3)).status_code == 413


def test_a_failed_function_shows_nothing_of_itself(url):
    reply = requests.post(f"{url}/v1/token?fail")
    assert (reply.status_code, reply.json()) == (500, {"message": "Internal Server Error"})


def signed(url, principal=OPERATOR, *, secret=None, service="execute-api", region="us-east-1", age=0):
    request = AWSRequest("POST", f"{url}/v1/admin/block?b=%2F&a=1", data=b"{}")
    with time_machine.travel(time.time() - age):
        SigV4Auth(
            Credentials(principal.access_key, secret or principal.secret_key), service, region
        ).add_auth(request)
    return {"url": request.url, "data": request.data, "headers": dict(request.headers)}


def test_an_iam_route_names_who_signed(url):
    assert (
        requests.post(**signed(url)).json()["requestContext"]["authorizer"]["iam"]["userArn"] == OPERATOR.arn
    )


@pytest.mark.parametrize(
    "spoiled",
    [
        pytest.param(lambda url: signed(url) | {"headers": {}}, id="unsigned"),
        pytest.param(lambda url: signed(url) | {"data": b"[]"}, id="another body"),
        pytest.param(
            lambda url: signed(url) | {"url": f"{url}/v1/admin/unblock?b=%2F&a=1"}, id="another route"
        ),
        pytest.param(lambda url: signed(url) | {"url": f"{url}/v1/admin/block"}, id="another query"),
        pytest.param(lambda url: signed(url, secret="wrong"), id="another secret"),
        pytest.param(lambda url: signed(url, Principal.new(OPERATOR.arn)), id="unknown key"),
        pytest.param(lambda url: signed(url, STRANGER), id="another account"),
        pytest.param(lambda url: signed(url, service="sts"), id="another service"),
        pytest.param(lambda url: signed(url, region="eu-west-1"), id="another region"),
        pytest.param(lambda url: signed(url, age=3600), id="old"),
    ],
)
def test_an_iam_route_refuses_a_bad_signature(url, spoiled):
    reply = requests.post(**spoiled(url))
    assert (reply.status_code, reply.json()) == (403, {"message": "Forbidden"})
