"""The outputs of one workload: the agent's own, or those of one allocation that is placed on it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from carnet.api.schemas.public import BatchItem, Signed
from carnet.common.errors import Code, Failure
from carnet_agent import aws_config, files, svid_directory
from carnet_agent.config import Config, Output
from carnet_agent.delivery import Delivery, Layout, plan
from carnet_agent.schedule import Schedule
from carnet_agent.state import Held, Place, Saved, digest

Form = Literal["jwt", "credential", "certificate"]
_FORMS: tuple[Form, ...] = ("jwt", "certificate", "credential")


class Slot:
    """One output, and the credential that is in it."""

    def __init__(self, holder: "Holder", output: Output) -> None:
        self.holder, self.output = holder, output
        # The sidecar's two containers share their state, and differ in `optional` alone.
        self.saved_as = digest(replace(output, optional=False))
        self.held: Held | None = None
        self.is_refused = False
        self.delivery = Delivery()
        self.schedule = Schedule()
        self.form = _first_form(output)
        self.key: str | None = None  # for the certificate that is being asked for
        self._untried = list(_FORMS)

    def __str__(self) -> str:
        place = self.holder.place
        return (
            f"{self.output.identity} of {place.source}/{place.allocation}" if place else self.output.identity
        )

    def is_settled(self, now: float) -> bool:
        is_valid = self.held is not None and self.held.good_until > now
        return is_valid or (self.output.optional and self.is_refused)

    def request(self) -> BatchItem:
        place, csr, self.key = self.holder.place, None, None
        if self.form == "certificate":
            from carnet_agent.certificates import new_key_and_csr  # most agents never load cryptography

            self.key, csr = new_key_and_csr()
        return BatchItem(
            self.output.identity,
            "credential" if self.form == "credential" else "jwt",
            csr,
            place.source if place else None,
            place.allocation if place else None,
        )

    def try_another_form(self, result: Signed | Failure) -> bool:
        """Only the policy knows an identity's type, so an `auto` output learns it by asking."""
        if not self.output.is_auto:
            return False
        self._untried = [form for form in self._untried if form != self.form]
        if isinstance(result, Failure):
            better = self._untried if result.code is Code.FORMAT_NOT_ALLOWED else []
        else:  # a profile outlasts an outage better with credentials than with a 15-minute JWT
            for_profile = self.output.env and result.type == "aws"
            better = [form for form in self._untried if for_profile and form == "credential"]
        if better:
            self.form = better[0]
        else:
            self._untried = list(_FORMS)
        return bool(better)


def _first_form(output: Output) -> Form:
    if output.directory:
        return "certificate"
    return "credential" if (output.format or (output.aws_profile and "credential")) == "credential" else "jwt"


class Holder:
    def __init__(self, config: Config, place: Place | None = None, identities: Iterable[str] = ()) -> None:
        """An allocation gets the outputs that name one of its `identities`, in full or not."""
        self.place, self.identities = place, sorted(identities)
        self.layout = Layout(config, place)
        self._mode = config.mode
        names = {*self.identities, *(identity.rpartition("/")[2] for identity in self.identities)}
        self.slots = [
            Slot(self, output) for output in config.outputs if place is None or output.identity in names
        ]
        self.paths = {path for slot in self.slots for path in self.layout.paths(slot.output)}
        self._directories = {path for slot in self.slots for path in self.layout.directories(slot.output)}
        if any(slot.output.aws_profile for slot in self.slots):
            self.paths.add(self.layout.aws_config)

    def deliver(self, slot: Slot, held: Held, *, coming: Mapping[Slot, Held] = {}) -> None:
        """If this raises, the slot holds what it held.

        The profiles of what is `coming` are written too: an SDK may be reading the file that has them all.
        """
        delivery = plan(slot.output, held, self.layout)
        mode = int(slot.output.mode or self._mode, 8)
        for path, content in delivery.files.items():
            files.replace(path, content, mode)
        for directory, contents in delivery.directories.items():
            svid_directory.write(directory, contents, mode)
        if delivery.profiles != slot.delivery.profiles or (
            delivery.profiles and not self.layout.aws_config.exists()
        ):
            others = {other: plan(other.output, its, self.layout) for other, its in coming.items()}
            self._write_profiles(others | {slot: delivery})
        if not slot.output.destinations:
            held = Held(replace(held.signed, token=None, credential=None, certificate=None), held.good_until)
        slot.held, slot.delivery = held, delivery

    def environment(self) -> dict[str, str]:
        """For a command. Where outputs of `auto` format want one variable, the first has it."""
        result = dict(os.environ)
        if profiles := self._profiles({}):
            result = aws_config.environment(result, self.layout.aws_config, profiles)
        for slot in reversed(self.slots):
            result |= slot.delivery.variables
        return result

    def saved(self, owner: str) -> Saved:
        held = {slot.saved_as: slot.held for slot in self.slots if slot.held}
        refused = [slot.saved_as for slot in self.slots if slot.is_refused]
        if self.place is None:
            return Saved(1, owner, held, refused)
        paths, directories = sorted(map(str, self.paths)), sorted(map(str, self._directories))
        return Saved(1, owner, held, refused, self.place, self.identities, paths, directories)

    def _profiles(self, changed: dict[Slot, Delivery]) -> aws_config.Profiles:
        profiles: dict[str, dict[str, str]] = {}
        for slot in self.slots:
            for name, settings in changed.get(slot, slot.delivery).profiles.items():
                profiles[name] = settings
                if slot.output.is_auto:
                    profiles.setdefault("default", settings)
        return profiles

    def _write_profiles(self, changed: dict[Slot, Delivery]) -> None:
        """The file holds no secret, and whoever may read one profile's credentials needs it."""
        mode = 0
        for slot in self.slots:
            if changed.get(slot, slot.delivery).profiles:
                mode |= int(slot.output.mode or self._mode, 8)
        aws_config.write(self.layout.aws_config, self._profiles(changed), mode)


def remove_files(saved: Saved, *, but: Iterable[Path] = ()) -> None:
    """Only what the agent wrote, and the allocation's directories if that empties them."""
    paths = set(map(Path, saved.paths)).difference(but)
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            svid_directory.remove(path)
        else:
            files.remove(path)
    for directory in sorted({*paths, *map(Path, saved.directories)}, reverse=True):
        with suppress(OSError):
            directory.rmdir()
