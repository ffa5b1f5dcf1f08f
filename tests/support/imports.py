"""Which modules of the layer the functions import."""

import subprocess
import sys
from pathlib import Path

# Runs each function's import statements, and not the rest, which needs its settings.
_SCRIPT = """
import ast, sys
for app in sys.argv[1:]:
    statements = ast.parse(open(app).read()).body
    imports = [one for one in statements if isinstance(one, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), app, "exec"), {})
print(*(module.__file__ for name, module in sys.modules.items() if name.split(".")[0] == "carnet"), sep="\\n")
"""


def unused_modules(package, apps):
    """The files of `package`, a copy of `carnet`, that no function in `apps` loads as it starts."""
    command = [sys.executable, "-B", "-c", _SCRIPT, *apps]
    loaded = subprocess.run(command, cwd=package.parent, capture_output=True, text=True, check=True).stdout
    used = {Path(line).resolve() for line in loaded.splitlines()}
    return sorted(
        str(path.relative_to(package)) for path in package.rglob("*.py") if path.resolve() not in used
    )
