"""python -m tests.faults.broken_promises: break each promise in a copy of the tree, and see that
a test fails. Exits with 1 if a mutation survives or no longer applies."""

import argparse
import importlib.util
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

import tests.conftest  # noqa: F401  (It switches off proxies, keys and telemetry.)

from .gateway import ROOT

_COPIED = ("streamguard", "tests", "fixtures", "examples", "docs")
_SECONDS = 900
_PRELOADED = ("openai.resources", "anthropic.resources")
_PYTEST_OPTIONS = ("-q", "--tb=line", "--timeout=30", "-p", "no:cacheprovider")


@dataclass
class Mutation:
    name: str
    file: str
    old: str
    new: str
    tests: list[str]


def mutations():
    tables = tomllib.loads(Path(__file__).with_name("mutations.toml").read_text())
    return [Mutation(name, **table) for name, table in tables.items()]


def copy_tree(folder):
    tree = folder / "tree"
    ignored = shutil.ignore_patterns("node_modules", "__pycache__")
    for name in _COPIED:
        shutil.copytree(ROOT / name, tree / name, ignore=ignored)
    shutil.copy(ROOT / "pyproject.toml", tree)
    (folder / "shared").symlink_to(ROOT.parent / "shared")
    return tree


def run_tests(tree, names, *options):
    """In a fork, since importing the SDKs afresh would take longer than most of the tests."""
    log = tree.parent / "pytest.log"
    arguments = [*_PYTEST_OPTIONS, *options, *(f"tests/{name}" for name in names)]
    child = multiprocessing.get_context("fork").Process(target=_pytest, args=(tree, arguments, log))
    child.start()
    child.join(_SECONDS)
    child.kill()
    child.join()
    return child.exitcode, log.read_text()


def _pytest(tree, arguments, log):
    with log.open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.chdir(tree)
    os.environ["PYTHONPATH"] = sys.path[0] = str(tree)  # For the tests' own subprocesses too.
    for name in list(sys.modules):
        if name.partition(".")[0] in ("tests", "streamguard"):
            del sys.modules[name]
    assert Path(importlib.util.find_spec("streamguard").origin).is_relative_to(tree)
    sys.exit(pytest.main(arguments))


def write(path, source):
    path.write_text(source)
    # Python would trust its cache of a file of the same size, written within the same second.
    for cached in path.parent.glob(f"__pycache__/{path.stem}.*"):
        cached.unlink()


def failures(output):
    return re.findall(r"^FAILED (tests/.*?)(?: - .*)?$", output, re.MULTILINE)


def attempt(tree, mutation, failing_anyway):
    """The verdict, and the failure that gave it."""
    path = tree / "streamguard" / mutation.file
    source = path.read_text() if path.exists() else ""
    if source.count(mutation.old) != 1:
        return "STALE", f"its text is in {mutation.file} {source.count(mutation.old)} times"
    mutated = source.replace(mutation.old, mutation.new)
    compile(mutated, path, "exec")
    left_out = [f"--deselect={test}" for test in failing_anyway]
    write(path, mutated)
    try:
        status, output = run_tests(tree, mutation.tests, "-x", *left_out)
    finally:
        write(path, source)
    if failed := failures(output):
        return "caught", failed[0]
    return ("SURVIVED", "") if status == 0 else ("BROKEN", output[-500:])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.broken_promises")
    parser.add_argument("words", nargs="*", help="only the mutations whose names begin so")
    words = parser.parse_args().words or [""]
    chosen = [each for each in mutations() if each.name.startswith(tuple(words))]
    if not chosen:
        parser.error("no mutation has such a name")
    for name in _PRELOADED:
        importlib.import_module(name)
    verdicts = Counter()
    with tempfile.TemporaryDirectory(prefix="streamguard-mutants-") as folder:
        tree = copy_tree(Path(folder))
        status, unmutated = run_tests(
            tree, sorted({test for each in chosen for test in each.tests})
        )
        if status:
            print(f"With no mutation:\n{unmutated[-3000:]}", flush=True)
        for mutation in chosen:
            verdict, detail = attempt(tree, mutation, failures(unmutated))
            verdicts[verdict] += 1
            print(f"{verdict:9}{mutation.name}\n{'':11}{detail}".rstrip(), flush=True)
    print(", ".join(f"{count} {verdict.lower()}" for verdict, count in verdicts.items()))
    return verdicts["caught"] != len(chosen) or status != 0


if __name__ == "__main__":
    sys.exit(main())
