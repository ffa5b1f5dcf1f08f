"""The route table, against template.yaml and against the functions."""

import os
import runpy
from unittest import mock

import pytest

from carnet.api import routes
from carnet.common.errors import Code
from carnet_local.template import REGION
from tests.support.failure.route_driver import ROUTES as IN_TEMPLATE


def test_the_template_sends_each_route_to_its_function_and_asks_for_iam_where_the_table_does():
    assert {key: (route.function, route.needs_iam) for key, route in IN_TEMPLATE.items()} == {
        key: (route.function, route.security == ("operator",)) for key, route in routes.ROUTES.items()
    }


def test_no_two_routes_have_the_same_key():
    assert len(routes.ROUTES) == sum(isinstance(value, routes.Route) for value in vars(routes).values())


@pytest.mark.parametrize("function", sorted({route.function for route in routes.ROUTES.values()}))
def test_a_function_has_a_handler_for_its_own_routes_and_no_others(module_stack, function):
    environment = module_stack.functions[function].spec.environment | {"AWS_REGION": REGION}
    with mock.patch.dict(os.environ, environment):
        router = runpy.run_module(f"functions.{function}.app")["router"]
    assert router.handlers.keys() == {key for key, one in routes.ROUTES.items() if one.function == function}


@pytest.mark.parametrize(("function", "code"), [("exchange", "not_found"), ("admin", "not_operator")])
def test_an_event_for_an_unknown_route_is_refused_and_audited(module_stack, function, code):
    context = {"requestId": function, "http": {"method": "GET", "sourceIp": "127.0.0.1"}}
    reply = module_stack.invoke(function, {"routeKey": "GET /x", "rawPath": "/x", "requestContext": context})
    assert reply["statusCode"] == Code(code).status
    [record] = module_stack.audit(request_id=function)
    assert (record["route"], record["code"]) == ("GET /x", code)


def test_a_path_parameter_stays_in_its_place():
    broker = "https://id.fern.example"
    assert routes.PUSH_KEYS.url(broker, source="a/../b?c") == f"{broker}/v1/sources/a%2F..%2Fb%3Fc/keys"
    assert routes.GET_AWS_CREDENTIALS.url(broker, identity="a/b#c") == f"{broker}/v1/aws/credentials/a/b%23c"
