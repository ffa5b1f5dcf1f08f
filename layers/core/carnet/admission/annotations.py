"""What a pod's `carnet/` annotations ask for."""

from dataclasses import dataclass, field

from carnet.admission.accounts import KEEP_ACCOUNT
from carnet.admission.changes import Denial
from carnet.common.errors import quoted
from carnet.common.limits import MAX_BATCH
from carnet.common.names import NAME, SEGMENT
from carnet.common.problems import suggestion

PREFIX = "carnet/"
KINDS = ("aws", "gcp", "azure", "files")
SIDECAR = "carnet/sidecar"
AWS_FORMAT = "carnet/aws-format"
SKIP = "carnet/skip-containers"
OPTIONAL_MARK = "?"
MAX_NAME = 240  # it becomes a file's name

_CHOICES = {SIDECAR: ("true", "false"), KEEP_ACCOUNT: ("true", "false"), AWS_FORMAT: ("jwt", "credential")}
_KNOWN = [*(PREFIX + kind for kind in KINDS), SKIP, *_CHOICES]


@dataclass
class PodAnnotations:
    # Identities, by kind and container. The container "" means every one that has no list of its own.
    lists: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)  # named at least once without the optional mark
    skipped: set[str] = field(default_factory=set)
    aws_by_sidecar: bool = False
    aws_format: str = "jwt"  # it needs no `cat` in the app's image

    def of(self, kind: str, container: str) -> list[str]:
        shared = [] if container in self.skipped else self.lists.get((kind, ""), [])
        return self.lists.get((kind, container), shared)

    def all_of(self, kind: str) -> list[str]:
        return sorted({name for (its, _), names in self.lists.items() if its == kind for name in names})

    def as_profiles(self, names: list[str]) -> bool:
        """Two variables give an SDK one AWS identity. More take profiles, which the sidecar keeps."""
        return self.aws_by_sidecar or len(names) > 1

    @property
    def profiles(self) -> list[str]:
        lists = (names for (kind, _), names in self.lists.items() if kind == "aws")
        return sorted({name for names in lists if self.as_profiles(names) for name in names})


def has_carnet_annotation(annotations: dict[str, str]) -> bool:
    return any(key.startswith(PREFIX) and key != KEEP_ACCOUNT for key in annotations)


def read_annotations(annotations: dict[str, str], containers: list[str]) -> PodAnnotations:
    requested = PodAnnotations(aws_by_sidecar=annotations.get(SIDECAR) == "true")
    requested.aws_format = annotations.get(AWS_FORMAT, requested.aws_format)
    for key, value in sorted(annotations.items()):
        kind, dot, container = key.removeprefix(PREFIX).partition(".")
        if not key.startswith(PREFIX):
            continue
        if key in _CHOICES:
            if value not in _CHOICES[key]:
                raise _malformed(key, f"takes {' or '.join(map(repr, _CHOICES[key]))}, not {quoted(value)}")
        elif key == SKIP:  # not checked against the pod: a mesh may add its container after us
            requested.skipped = {name.strip() for name in value.split(",")}
        elif kind not in KINDS:
            raise _malformed(key, f"is not one of Carnet's: {suggestion(key, _KNOWN)}")
        elif dot and (not container or container not in containers):
            raise _malformed(key, f"names no container of this pod: {suggestion(container, containers)}")
        else:
            requested.lists[kind, container] = _identities(key, value, requested.required)
        if sum(map(len, requested.lists.values())) > MAX_BATCH:
            raise _malformed(key, f"takes the pod past {MAX_BATCH} identities, which is the limit")
    return requested


def _identities(key: str, value: str, required: set[str]) -> list[str]:
    names = {}
    for entry in map(str.strip, value.split(",")):
        name = entry.removesuffix(OPTIONAL_MARK)
        *workload, short = name.split("/")
        if len(name) > MAX_NAME or not NAME.allows(short) or not all(map(SEGMENT.allows, workload)):
            expected = "takes identities such as writer or payments/settle/writer, with commas between"
            raise _malformed(key, f"{expected}: {quoted(entry)} is not one")
        if name in names:
            raise _malformed(key, f"lists {name} twice")
        names[name] = entry
    required.update(name for name, entry in names.items() if name == entry)
    return list(names)


def _malformed(key: str, problem: str) -> Denial:
    return Denial(f"the annotation {quoted(key)} {problem}")
