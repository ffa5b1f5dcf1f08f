"""The agent's two containers: one fetches everything before the pod starts, and one keeps it fresh."""

import json
from typing import Any

from carnet.admission.annotations import PodAnnotations
from carnet.admission.changes import Denial
from carnet.admission.objects import PodSpec
from carnet.admission.settings import (
    AWS_CONFIG_FILE,
    OUTPUT_FOLDER,
    TOKEN_FILE,
    ClusterSettings,
    file_name,
    output_path,
)

INIT_CONTAINER, SIDECAR_CONTAINER = "carnet-init", "carnet-agent"


def agent_outputs(requested: PodAnnotations) -> list[dict[str, Any]]:
    profiles = [
        {"identity": name, "aws_profile": file_name(name), "format": requested.aws_format}
        for name in requested.profiles
    ]
    return profiles + [
        {"identity": name, "file": output_path(kind, name), "format": form}
        for kind, form in (("azure", "jwt"), ("files", "auto"))
        for name in requested.all_of(kind)
    ]


def agent_containers(
    spec: PodSpec, requested: PodAnnotations, cluster: ClusterSettings, volumes: dict[str, str]
) -> list[dict[str, Any]]:
    """`volumes` names the volume of each folder."""
    if not cluster.agent_image:
        raise Denial(
            "carnet/files, carnet/azure, carnet/sidecar and a second identity in carnet/aws need the "
            "sidecar, and the broker has no image for it: deploy the stack with AgentImage"
        )

    def container(name: str, required: set[str], *flags: str) -> dict[str, Any]:
        return {
            "name": name,
            "image": cluster.agent_image,
            "args": ["agent", *flags],
            "env": [{"name": "CARNET_AGENT_CONFIG", "value": _config(requested, required, cluster.broker)}],
            "volumeMounts": [
                {"name": volume, "mountPath": folder, "readOnly": folder != OUTPUT_FOLDER}
                for folder, volume in volumes.items()
            ],
            # A namespace with a quota refuses a container that states none.
            "resources": {
                "requests": {"cpu": "10m", "memory": "64Mi"},
                "limits": {"cpu": "500m", "memory": "128Mi"},
            },
            "securityContext": _restricted(spec),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    # The renewer requires nothing: if it restarts after one identity was withdrawn, the others must go on.
    return [
        container(INIT_CONTAINER, requested.required, "--once"),
        container(SIDECAR_CONTAINER, set()) | {"restartPolicy": "Always"},
    ]


def _config(requested: PodAnnotations, required: set[str], broker: str) -> str:
    outputs = [
        output | {"optional": output["identity"] not in required} for output in agent_outputs(requested)
    ]
    config = {
        "url": broker,
        "auth": {"type": "file", "path": TOKEN_FILE},
        "state_dir": f"{OUTPUT_FOLDER}/.state",
        "mode": "0644",  # the app may run as another user; only containers that mount the volume can read it
        "aws_config_file": AWS_CONFIG_FILE,
        "outputs": outputs,
    }
    return json.dumps(config)


def _restricted(spec: PodSpec) -> dict[str, Any]:
    """The `restricted` pod security standard. It names no user, since OpenShift assigns one."""
    as_root = spec.security_context is not None and spec.security_context.run_as_user == 0
    return {
        "runAsNonRoot": not as_root,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
