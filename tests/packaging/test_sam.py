"""What `sam deploy` would upload."""

import shutil
import subprocess
import sys

import pytest

from carnet.api.schemas.audit import AUDIT_MARK
from carnet_local.template import STACK_ROOT
from tests.support.built import build, sam
from tests.support.imports import unused_modules
from tests.support.replay import samples

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

ELF_MACHINES = {"x86_64": 62, "arm64": 183}
LAMBDA_UNZIPPED_LIMIT = 250 * 2**20


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("sam"))


def test_the_template_passes_sams_lint():
    assert "is a valid SAM Template" in sam("validate", "--lint")


def test_the_events_replay_through_the_built_functions(built):
    command = ["sh", "tests/peers/isolate.sh", sys.executable, "-m", "tests.support.replay_built", built]
    ran = subprocess.run(command, cwd=STACK_ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert set(ran.stdout.split()) == samples().keys()
    assert AUDIT_MARK in (built / "exchange.log").read_text()


def test_each_architecture_has_its_own_native_libraries(built):
    layer = built / "build/CoreLayer"
    for architecture, machine in ELF_MACHINES.items():
        libraries = list((layer / architecture).rglob("*.so"))
        assert len(libraries) >= 3  # cffi, cryptography and msgspec
        assert {library.read_bytes()[18] for library in libraries} == {machine}
    assert list((layer / "python").rglob("*.so")) == []
    assert sum(path.stat().st_size for path in layer.rglob("*")) < LAMBDA_UNZIPPED_LIMIT


def test_everything_is_precompiled_in_a_way_that_survives_zipping(built):
    sources = list((built / "build").rglob("*.py"))
    compiled = [source.parent / f"__pycache__/{source.stem}.cpython-313.pyc" for source in sources]
    assert {path.read_bytes()[4] for path in compiled} == {0b01}  # PEP 552: by hash, and unchecked


def test_the_built_layer_holds_no_module_that_no_function_imports(built):
    layer = built / "build/CoreLayer/python"
    apps = list(built.glob("build/*Function/functions/*/app.py"))
    assert len(apps) == len(list(STACK_ROOT.glob("functions/*/app.py")))
    assert [path.name for path in layer.glob("carnet*")] == ["carnet"]
    ours = shutil.copytree(layer / "carnet", built / "alone/carnet")  # away from libraries for another Python
    assert unused_modules(ours, apps) == []
