"""The real programs that use duomic, each in a Python environment of its own. Built once, and cached."""

import json
import subprocess
import sys

from rigs.roots import CACHE, UV

HOME_ASSISTANT = "2026.12.4"  # rigs/hass.py starts it through internal calls


def _environment(name, build):
    """The environment's python. A virtual environment cannot be moved, so a marker says that it is whole."""
    folder = CACHE / name
    if not (folder / "complete").exists():
        build(folder)
        (folder / "complete").touch()
    return folder / "bin/python"


def _install(folder, *arguments, python=None):
    if python:
        subprocess.run([UV, "venv", "-q", "--clear", "-p", python, folder], check=True)
    subprocess.run([UV, "pip", "install", "-q", "-p", folder, *arguments], check=True)


def _python(version):
    command = ["micromamba", "create", "-qy", "-c", "conda-forge", f"python={version}", "-p"]
    return _environment(f"python-{version}", lambda folder: subprocess.run([*command, folder], check=True))


def package(name, *requirements):
    """A Python 3.11 with `requirements` from PyPI, or else `name`: these clients are older than 3.12."""
    python = sys.executable if sys.version_info < (3, 12) else _python("3.11")
    return _environment(
        name.replace("==", "-"), lambda folder: _install(folder, *(requirements or [name]), python=python)
    )


def home_assistant():
    def build(folder):
        _install(folder, f"homeassistant=={HOME_ASSISTANT}", python=_python("3.14"))
        (root,) = folder.glob("lib/*/site-packages/homeassistant")
        wanted, requirements = ["mqtt", "api", "automation", "conversation"], ["aiohasupervisor"]
        for name in wanted:
            manifest = json.loads((root / "components" / name / "manifest.json").read_text())
            requirements += manifest.get("requirements", [])
            wanted += [needed for needed in manifest.get("dependencies", []) if needed not in wanted]
        _install(folder, "-c", root / "package_constraints.txt", *requirements)

    return _environment(f"homeassistant-{HOME_ASSISTANT}-assist", build)
