"""A GitHub Actions workflow and a GitLab CI job."""

import re
import shlex

from carnet.common.errors import quoted
from carnet_authoring.snippets.context import SnippetContext, Task, no_snippet
from carnet_authoring.snippets.host import exec_command, sdk_commands
from carnet_authoring.trust.hcl import comment
from carnet_authoring.yaml_writer import as_yaml

_PACKAGE_NOTE = "Set the variable CARNET_PACKAGE to where pip finds Carnet: a wheel's URL, or git+URL@COMMIT."
_GITLAB_VARIABLE = re.compile(r"\$|%\w+%")


def github_workflow(context: SnippetContext, task: Task) -> str:
    """Always through `carnet exec`: GitHub's tokens last five minutes, and no SDK can ask it for another."""
    package = {"CARNET_PACKAGE": "${{ vars.CARNET_PACKAGE }}"}
    command = exec_command(context, task, f"--github {shlex.quote(context.audience)}")
    job = {
        "runs-on": "ubuntu-latest",
        "permissions": {"contents": "read", "id-token": "write"},
        "steps": [
            {"uses": "actions/checkout@v4"},
            {"run": 'pipx install "$CARNET_PACKAGE"', "env": package},
            # Where a word holds `${{` it is in single quotes, and an empty pair hides it from GitHub.
            {"run": command.replace("${{", "$''{{")},
        ],
    }
    workflow = {"on": "workflow_dispatch", "jobs": {"app": job}}
    return comment([*context.notes(sdk=None), _PACKAGE_NOTE]) + as_yaml(workflow)


def gitlab_job(context: SnippetContext, task: Task) -> str:
    """GitLab's token lasts as long as the job, so a file written once will do."""
    for text in (context.audience, task.image or ""):
        if _GITLAB_VARIABLE.search(text):
            raise no_snippet(f"GitLab would read a variable in {quoted(text)}: choose a name with no $ or %")
    sdk = context.direct_sdk(task)
    notes = context.notes(sdk)
    if sdk:
        script = [
            "token_file=$(mktemp)",
            'printf %s "$CARNET_ID_TOKEN" > "$token_file"',
            *sdk_commands(sdk, task),
        ]
    else:
        notes.append(_PACKAGE_NOTE)
        script = ['pip install "$CARNET_PACKAGE"', exec_command(context, task, "--token-env CARNET_ID_TOKEN")]
    job = {
        **({"image": task.image} if task.image else {}),
        "id_tokens": {"CARNET_ID_TOKEN": {"aud": context.audience}},
        "script": [line.replace("$[[", "$''[[") for line in script],  # as above, for a component's inputs
    }
    return comment(notes) + as_yaml({"app": job})
