"""A plain host: a shell script where it has a token, and an agent's config where a scheduler places work."""

import json
import shlex

from carnet_authoring.snippets.context import (
    AWS_TOKEN_FILE,
    GOOGLE_CREDENTIALS,
    SnippetContext,
    Task,
    exec_words,
    google_credentials,
    sdk_variables,
)
from carnet_authoring.trust.hcl import comment
from carnet_authoring.yamltext import as_yaml

DEFAULT_TOKEN_FILE = "/run/secrets/carnet-token"
_PLACED = "/run/carnet/${allocation}"


def host_script(context: SnippetContext, task: Task) -> str:
    keep = f"Keep a token for the audience {context.audience} in the file below, with no final newline."
    lines = ["set -eu", f"token_file={shlex.quote(task.token_file)}"]
    if context.sdk_asks_itself:
        lines += sdk_commands(context, task, task.token_file)
    else:
        lines.append(exec_command(context, task, '--token-file "$token_file"'))
    return (
        "#!/bin/sh\n"
        + comment([*context.notes(by_agent=not context.sdk_asks_itself), keep])
        + "\n".join(lines)
        + "\n"
    )


def sdk_commands(context: SnippetContext, task: Task, known_path: str | None = None) -> list[str]:
    """They run the task, once `$token_file` names the platform's token."""
    lines = [
        f"export {name}={shlex.quote(value)}" for name, value in sdk_variables(context, task.url).items()
    ]
    if context.identity.type == "aws":
        return [*lines, f'export {AWS_TOKEN_FILE}="$token_file"', shlex.join(task.command)]
    if known_path:  # a user's path may need JSON's escapes
        text = shlex.quote(google_credentials(context, task.url, json.dumps(known_path)[1:-1]))
    else:
        text = google_credentials(context, task.url, '"$token_file"', shlex.quote)
    return [
        *lines,
        f"{GOOGLE_CREDENTIALS}=$(mktemp)",
        f"export {GOOGLE_CREDENTIALS}",
        f"printf '%s\\n' {text} > \"${GOOGLE_CREDENTIALS}\"",
        shlex.join(task.command),
    ]


def exec_command(context: SnippetContext, task: Task, token_option: str) -> str:
    """`token_option` is shell text."""
    return f"{shlex.join(exec_words(context, task.url))} {token_option} -- {shlex.join(task.command)}"


def agent_config(context: SnippetContext, task: Task) -> str:
    key, path, variable = {
        "jwt": ("file", f"{_PLACED}/{context.short_name}.jwt", None),
        "aws": ("aws_profile", f"{_PLACED}/aws", "AWS_CONFIG_FILE"),
        "gcp": ("google_credentials", f"{_PLACED}/google.json", GOOGLE_CREDENTIALS),
        "azure": ("file", f"{_PLACED}/azure.jwt", "AZURE_FEDERATED_TOKEN_FILE"),
        "x509": ("directory", f"{_PLACED}/{context.short_name}", None),
    }[context.identity.type]
    is_profile = key == "aws_profile"
    config = {
        "url": task.url,
        "auth": {
            "type": "agent",
            "attestor": task.attestor,
            "evidence": {"type": "file", "path": task.token_file},
        },
        **({"aws_config_file": path} if is_profile else {}),
        "outputs": [{"identity": context.name, key: "default" if is_profile else path}],
    }
    attributes = [f"--attr={name}={context.example_of(name, 'app')}" for name in context.rule.where]
    register = [
        "carnet",
        "allocations",
        "register",
        context.source_name,
        "ID",
        "--agent",
        "AGENT_ID",
        *attributes,
    ]
    notes = [
        context.heading,
        f"1. Put the evidence for {task.attestor} in {task.token_file}.",
        "2. Run `carnet agent --config` with this file. It attests, and logs its ID.",
        f"3. Place the work on it: {shlex.join(register)}",
        f"4. Give the workload {variable}={path}" if variable else f"4. The workload reads {path}",
    ]
    return comment(notes) + as_yaml(config)
