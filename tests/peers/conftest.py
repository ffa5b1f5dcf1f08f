"""Every test in this folder is marked `peers`, and fails unless it runs under isolate.sh.

MinIO and SeaweedFS must know the broker's URL when they start: see `stores.py`.
"""

from pathlib import Path

import pytest

from tests.support.peers.kube import start_kube
from tests.support.peers.nomad import start_nomad
from tests.support.peers.programs import Program, eventually, require_isolation
from tests.support.peers.vault import start_vault


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.peers)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"End of {program.log}", program.tail()) for program in Program.running]
    return report


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    require_isolation()


@pytest.fixture(scope="session")
def _nomad():
    with start_nomad() as cluster:
        yield cluster


@pytest.fixture
def nomad(_nomad):
    yield _nomad
    _nomad.purge_jobs()
    eventually(_nomad.is_idle, "the jobs to end")  # or they could call the next test's broker


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    with start_kube(tmp_path_factory.mktemp("kube")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def vault(tmp_path_factory):
    with start_vault(tmp_path_factory.mktemp("vault")) as server:
        yield server
