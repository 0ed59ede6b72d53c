"""Virtual environments outside the checkout, and what is run in them."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHON = os.environ.get("PYTHON", "python3")
VARIABLES = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "LD_LIBRARY_PATH", "BENDAY_PLUGIN_PATH")
}


def attempt(*command, cwd=None, **variables):
    variables = VARIABLES | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def toolchain(name):
    return Path(run(ROOT / "tools/environment", name))


class Installation:
    def __init__(self, folder, python=PYTHON, *flags):
        run(python, "-m", "venv", *flags, folder)
        self.folder = folder
        self.python = folder / "bin/python"
        self.benday = folder / "bin/benday"

    def pip(self, *arguments):
        return run(self.python, "-m", "pip", *arguments, cwd=self.folder)

    def script(self, source, *arguments, **variables):
        """Runs `source` in the current folder, and then checks where its libraries came from."""
        source += "\nprint(open('/proc/self/maps').read())"
        mapped = run(self.python, "-c", source, *arguments, **variables)
        assert f"{self.folder}/lib" in mapped
        assert str(toolchain("build")) not in mapped
        return mapped
