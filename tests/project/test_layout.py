"""The shape of the repository, where import-linter cannot check it."""

import ast
import shutil

from tests.support.imports import unused_modules
from tests.support.paths import ROOT

LAYER = ROOT / "layers/core/carnet"
APPS = list(ROOT.glob("functions/*/app.py"))
TESTS = ROOT / "tests"


def test_some_function_imports_each_module_of_the_layer(tmp_path):
    """The module that is planted here shows that the search works."""
    copy = shutil.copytree(LAYER, tmp_path / "carnet")
    (copy / "policy/planted.py").touch()
    assert unused_modules(copy, APPS) == ["policy/planted.py"]


def test_helpers_are_only_in_support():
    others = [path for path in TESTS.rglob("*.py") if not path.is_relative_to(TESTS / "support")]
    assert [path for path in others if not path.name.startswith(("test_", "conftest."))] == []
    assert list((TESTS / "support").rglob("test_*.py")) == []


def test_no_test_imports_another():
    imported = set()
    for path in TESTS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    assert {name.split(".")[1] for name in imported if name.startswith("tests.")} == {"support"}
