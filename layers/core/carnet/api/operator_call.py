"""One operator's call."""

from dataclasses import dataclass

from carnet.api.schemas.audit import AuditRecord
from carnet.policy.index import PolicyIndex
from carnet.storage.head import Head
from carnet.storage.table import Table


@dataclass(frozen=True)
class OperatorCall:
    head: Head
    operator: str
    line: AuditRecord
    now: float

    @property
    def table(self) -> Table:
        return self.head.table

    def policy_index(self) -> PolicyIndex:
        index = self.head.read([], self.now)[0].index
        self.line.policy_version = index.version
        return index
