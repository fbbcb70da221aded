"""Resume a paused agent in a process of its own: FOLDER PROVIDER_URL DRIVER...."""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from streamguard import Checkpoint, Guard
from tests.frameworks.drivers import DRIVERS
from tests.frameworks.tools import shop_tools


async def main(folder, url, *names):
    folder, report = Path(folder), {}
    guard = Guard.from_file(folder / "streamguard.toml", store=f"sqlite:///{folder}/store.db")
    for name in names:
        kind, ran = DRIVERS[name], []
        checkpoint = Checkpoint.restore((folder / name).read_text(), framework=kind.distribution)
        outcome = await kind(guard, SimpleNamespace(url=url), shop_tools(ran)).resume(
            checkpoint.state
        )
        report[name] = [outcome.text, ran]
    await guard.aclose()
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
