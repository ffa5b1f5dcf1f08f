"""A Nomad job."""

import re

from carnet_authoring.snippets.context import (
    AWS_TOKEN_FILE,
    GOOGLE_CREDENTIALS,
    SnippetContext,
    Task,
    exec_words,
    google_credentials,
    sdk_variables,
)
from carnet_authoring.trust.hcl import Block, Expression, document

_TOKEN_FILE = Expression('"${NOMAD_SECRETS_DIR}/nomad_carnet.jwt"')
_TOKEN_FILE_IN_TEMPLATE = '{{ env "NOMAD_SECRETS_DIR" }}/nomad_carnet.jwt'


def nomad_job(context: SnippetContext, task: Task) -> str:
    variables: dict[str, object] = {**sdk_variables(context, task.url)}
    command: list[object] = [*map(_as_text, task.command)]
    template = None
    if context.identity.type == "aws":
        variables[AWS_TOKEN_FILE] = _TOKEN_FILE
    elif context.identity.type == "gcp":
        variables[GOOGLE_CREDENTIALS] = Expression('"${NOMAD_TASK_DIR}/google.json"')
        credentials = google_credentials(context, task.url, _TOKEN_FILE_IN_TEMPLATE)
        template = Block("template", destination="local/google.json", data=_heredoc(credentials))
    else:
        state = Expression('"${NOMAD_SECRETS_DIR}/carnet"')
        places = ["--token-file", _TOKEN_FILE, "--state-dir", state]
        command = [*exec_words(context, task.url), *places, "--", *command]

    body = Block(
        "task",
        context.example_of("task", "app"),
        driver=task.driver or ("docker" if task.image else "exec"),
        config=Block(
            "config", image=task.image and _as_text(task.image), command=command[0], args=command[1:]
        ),
        # Without `ttl` the token would have no expiry, and the broker would refuse it.
        identity=Block("identity", name="carnet", aud=[context.audience], ttl="1h", file=True),
        env=Block("env", **variables) if variables else None,
        template=template,
    )
    job = Block(
        "job",
        context.example_of("job", "app"),
        namespace=context.example_of("namespace", "default"),
        type="batch",
        group=Block("group", "app", task=body),
    )
    return document(context.notes(by_agent=not context.sdk_asks_itself), [job])


def _as_text(text: str) -> str:
    """A driver's settings are read as a template a second time, on the client."""
    return re.sub(r"([$%])\{", r"\1\1{", text)


def _heredoc(text: str) -> Expression:
    """Only for text that holds no `${` or `%{`, as a plain URL and an identity's name do not."""
    lines = "".join(f"          {line}\n" for line in text.splitlines())
    return Expression(f"<<-EOT\n{lines}        EOT")
