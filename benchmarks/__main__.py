"""Run every benchmark, each area in a process of its own, and list the targets that were missed."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import peers
from benchmarks.harness import Row, table
from benchmarks.processes import ROOT, environment


def areas() -> list[str]:
    """The modules that hand a `run` to the harness."""
    paths = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return [path.stem for path in paths if "\n    main(run" in path.read_text()]


def machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "load at the start": round(os.getloadavg()[0], 2),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "peers": [steps[-1] for peer, steps in peers.INSTALLS.items() if peers.installed(peer)],
    }


def measure(area: str, quick: bool) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        saved, start = Path(folder, "rows.json"), time.monotonic()
        command = [
            sys.executable,
            "-m",
            f"benchmarks.{area}",
            "--json",
            saved,
            *["--quick"] * quick,
        ]
        failed = subprocess.run(command, cwd=ROOT, env=environment()).returncode != 0
        result = {"title": area, "rows": []} if failed else json.loads(saved.read_text())
    return result | {"failed": failed, "took": round(time.monotonic() - start)}


def summary(results: dict[str, Any]) -> str:
    rows = [(area, Row(**row)) for area, result in results.items() for row in result["rows"]]
    counts = Counter(row.outcome for _area, row in rows if row.target)
    lines = ["## Targets", ", ".join(f"{count} {outcome}" for outcome, count in counts.items())]
    unmet = [(area, row) for area, row in rows if row.target and row.outcome != "met"]
    if unmet:
        lines.append(table(replace(row, name=f"{area}: {row.name}") for area, row in unmet))
    lines += [f"{area} FAILED to run" for area, result in results.items() if result["failed"]]
    lines.append("Seconds: " + ", ".join(f"{area} {r['took']}" for area, r in results.items()))
    return "\n\n".join(lines)


def run_all() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=areas(), help="run just these areas")
    parser.add_argument("--quick", action="store_true", help="a short trial with rough figures")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results here")
    options = parser.parse_args()
    report = {"machine": machine(), "quick": options.quick, "areas": {}}
    print("; ".join(f"{key}: {value}" for key, value in report["machine"].items()), end="\n\n")
    sys.stdout.flush()
    for area in options.only or areas():
        report["areas"][area] = measure(area, options.quick)
        if options.json:  # After each area, so that an interrupted run keeps what it has.
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(summary(report["areas"]))
    return int(any(result["failed"] for result in report["areas"].values()))


if __name__ == "__main__":
    sys.exit(run_all())
