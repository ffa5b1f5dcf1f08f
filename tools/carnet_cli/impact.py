"""Prints which credentials stay valid after a stop or a block, and how to end AWS sessions early."""

import json

from carnet.api.schemas.admin import RevocationImpact
from carnet_cli.output import say, timestamp


def print_impact(impact: RevocationImpact) -> None:
    until = timestamp(impact.issued_expire_by)
    say(f"Credentials already issued live on, until {until} at the latest.")
    if not impact.aws_roles:
        return
    cutoff = {"DateLessThan": {"aws:TokenIssueTime": timestamp(impact.at + 1)}}
    statement = {"Effect": "Deny", "Action": "*", "Resource": "*", "Condition": cutoff}
    say()
    say("To end AWS sessions now, add this statement to the permissions of each role below.")
    say("It ends the role's other sessions too, until they renew.")
    for role in impact.aws_roles:
        say(f"  {role}")
    print(json.dumps(statement, indent=2))
    say("A JWT for AWS that is already out can start a session for 20 more minutes: then move the time on.")
