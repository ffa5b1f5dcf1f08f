"""From a policy's YAML to the checked, compiled policy that the broker stores."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from carnet.common.errors import Code
from carnet.common.limits import MAX_POLICY, MIB
from carnet.policy.checks import check_policy
from carnet.policy.compiled import version_of
from carnet.policy.index import PolicyIndex
from carnet.policy.model import CompiledPolicy, Policy
from carnet_authoring import yaml_file
from carnet_authoring.yaml_file import Document, FileProblem, InvalidFile


@dataclass(frozen=True)
class PolicyFile:
    document: Document[Policy]
    compiled: CompiledPolicy
    version: str
    warnings: list[FileProblem]

    @property
    def policy(self) -> Policy:
        return self.compiled.policy

    @cached_property
    def policy_index(self) -> PolicyIndex:
        return PolicyIndex(self.compiled, self.version)


def load_policy(path: Path | str, own_issuer: str | None = None, *, run_tests: bool = True) -> PolicyFile:
    return parse_policy(yaml_file.read(path), str(path), own_issuer, run_tests=run_tests)


def parse_policy(
    data: bytes, file: str, own_issuer: str | None = None, *, run_tests: bool = True
) -> PolicyFile:
    try:
        document = yaml_file.loads(data, Policy, file)
    except InvalidFile as invalid:
        raise InvalidFile(invalid.findings, Code.INVALID_POLICY) from None
    findings = list(map(document.place, check_policy(document.value, own_issuer, run_tests=run_tests)))
    if errors := [finding for finding in findings if finding.problem.is_error]:
        raise InvalidFile(errors, Code.INVALID_POLICY)
    lines = {
        name: [document.line(("workloads", name, "match", at)) for at in range(len(workload.match))]
        for name, workload in document.value.workloads.items()
    }
    compiled = CompiledPolicy(1, document.value, lines)
    text = msgspec.json.encode(compiled)
    if len(text) > MAX_POLICY:
        raise document.error(
            (), f"compiled, this takes more than {MAX_POLICY // MIB} MiB, which is the limit"
        )
    return PolicyFile(document, compiled, version_of(text), findings)
