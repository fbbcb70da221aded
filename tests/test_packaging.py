"""What a user installs works away from the checkout, with only the core dependencies."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.timeout(600)  # The first run downloads the dependencies.


def run(*command, cwd):
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def uv():
    return os.environ.get("UV") or shutil.which("uv") or pytest.skip("uv is not installed")


@pytest.fixture(scope="module")
def wheel(uv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # By way of the source distribution, so that a file missing there is missed here too.
    run(uv, "build", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)
    (built,) = folder.glob("*.whl")
    return built


def install_and_use(uv, requirement, folder):
    scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(uv, "venv", "--python", sys.executable, "env", cwd=folder)
    run(uv, "pip", "install", "--python", scripts / "python", requirement, cwd=folder)
    command = scripts / "streamguard"
    shown = run(command, "demo", cwd=folder)
    for sign in ("identical to the provider's", "Denied", "cancelled", "EventTooLarge"):
        assert sign in shown
    run(command, "init", cwd=folder)
    run(command, "policy", "check", cwd=folder)


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert any(name.endswith("/LICENSE") for name in archive.namelist())
    files = [path for path in (ROOT / "streamguard").rglob("*") if path.is_file()]
    source = {p.relative_to(ROOT).as_posix() for p in files if "__pycache__" not in p.parts}
    assert packed == source
    assert "streamguard/py.typed" in packed


def test_the_wheel_runs_the_demo(uv, wheel, tmp_path):
    install_and_use(uv, wheel, tmp_path)


def test_an_install_from_git_runs_the_demo(uv, tmp_path):
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("this is not a git checkout")
    install_and_use(uv, f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.parametrize("skip", ["def test_b(): pytest.skip()", "pytest.importorskip('absent')"])
@pytest.mark.parametrize(("setting", "status"), [("1", 1), ("", 0)])
def test_a_skip_fails_the_run_only_when_skips_are_forbidden(tmp_path, skip, setting, status):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_passes.py").write_text("def test_a(): pass")
    (tmp_path / "test_skips.py").write_text(f"import pytest\n{skip}")
    env = {"STREAMGUARD_NO_SKIPS": setting, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env = {**os.environ, "PYTHONPATH": str(ROOT), **env}
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, env=env, capture_output=True
    )
    assert b"1 passed, 1 skipped" in done.stdout
    assert done.returncode == status
