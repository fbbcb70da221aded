"""Install the peers. Nothing of theirs is started."""

import subprocess
import sys

from benchmarks.peers import HOME, INSTALLS, installed, program, receipt


def uv(*arguments: object) -> None:
    subprocess.run(["uv", "--no-config", "--quiet", *map(str, arguments)], check=True)


for peer, steps in INSTALLS.items():
    if not installed(peer):
        uv("venv", "--no-project", "--allow-existing", "--python", sys.executable, HOME / peer)
        for requirement in steps:
            uv("pip", "install", "--compile-bytecode", "--python", program(peer), requirement)
        receipt(peer).write_text(steps[-1])
    print(f"{steps[-1]} is in {HOME / peer}")
