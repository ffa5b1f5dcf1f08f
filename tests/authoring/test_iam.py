"""Trust policies that people write themselves, read as IAM's documentation says."""

import pytest

from carnet_authoring.trust.iam import IamRequest, obstacles

PROVIDER = "arn:aws:iam::111122223333:oidc-provider/id"
ASSUME = "sts:AssumeRoleWithWebIdentity"
REQUEST = IamRequest(
    PROVIDER,
    {"id:sub": ["spiffe://d/a/b"], "aws:TagKeys": ["ref", "team"], "sts:SourceIdentity": [], "on": ["true"]},
)
ALLOW = {"Effect": "Allow", "Principal": {"Federated": PROVIDER}, "Action": ASSUME}


def verdict(*statements):
    found = obstacles({"Statement": list(statements)}, ASSUME, REQUEST)
    return "allow" if not found else "deny" if any(one.certain for one in found) else "unknown"


@pytest.mark.parametrize(
    ("operator", "key", "value", "expected"),
    [
        ("StringEquals", "id:sub", ["other", "spiffe://d/a/b"], "allow"),
        ("StringEquals", "ID:Sub", "spiffe://d/a/b", "allow"),
        ("StringEquals", "id:sub", "spiffe://d/A/b", "deny"),
        ("StringEquals", "id:sub", "spiffe://d/*", "deny"),
        ("StringEquals", "https://id:sub", "spiffe://d/a/b", "deny"),
        ("StringEqualsIgnoreCase", "id:sub", "spiffe://d/A/b", "allow"),
        ("StringLike", "id:sub", "spiffe://d/*", "allow"),
        ("StringLike", "id:sub", "spiffe://d/?/b", "allow"),
        ("StringLike", "id:sub", "spiffe://d/[a]/b", "deny"),
        ("StringNotLike", "id:sub", ["x", "spiffe://d/*"], "deny"),
        ("StringNotEquals", "sts:SourceIdentity", "x", "allow"),
        ("StringEquals", "sts:SourceIdentity", "x", "deny"),
        ("StringEqualsIfExists", "sts:SourceIdentity", "x", "allow"),
        ("ForAllValues:StringEquals", "aws:TagKeys", ["ref"], "deny"),
        ("ForAllValues:StringEquals", "aws:TagKeys", ["ref", "team", "more"], "allow"),
        ("ForAllValues:StringEquals", "sts:SourceIdentity", "x", "allow"),
        ("ForAnyValue:StringEquals", "aws:TagKeys", ["ref"], "allow"),
        ("ForAnyValue:StringEquals", "sts:SourceIdentity", "x", "deny"),
        ("Null", "sts:SourceIdentity", True, "allow"),
        ("Null", "id:sub", "true", "deny"),
        ("Bool", "on", True, "allow"),
        ("Bool", "on", "false", "deny"),
        ("IpAddress", "aws:SourceIp", "192.0.2.0/24", "unknown"),
        ("DateLessThan", "id:sub", "2030-01-01", "unknown"),
        ("StringEquals", "id:sub", "${aws:userid}", "unknown"),
    ],
)
def test_conditions(operator, key, value, expected):
    assert verdict(ALLOW | {"Condition": {operator: {key: value}}}) == expected


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ([], "deny"),
        ([ALLOW | {"Action": ["sts:TagSession", "STS:AssumeRole*"]}], "allow"),
        ([ALLOW | {"Action": "sts:AssumeRole"}], "deny"),
        ([ALLOW | {"Principal": {"Federated": PROVIDER + "/"}}], "deny"),
        ([ALLOW | {"Principal": {"Service": "ec2.amazonaws.com"}}, ALLOW], "allow"),
        ([ALLOW, {"Effect": "Deny", "Principal": "*", "Action": "sts:*"}], "deny"),
        ([ALLOW, {"Effect": "Deny", "Principal": "*", "NotAction": ASSUME}], "allow"),
        ([ALLOW, ALLOW | {"Effect": "Deny", "Condition": {"StringEquals": {"id:sub": "other"}}}], "allow"),
        (
            [ALLOW, ALLOW | {"Effect": "Deny", "Condition": {"NotIpAddress": {"aws:SourceIp": "::1"}}}],
            "unknown",
        ),
    ],
)
def test_statements(statements, expected):
    assert verdict(*statements) == expected
