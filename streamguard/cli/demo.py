"""`streamguard demo`."""

import argparse
from typing import Any


def register(subparsers: Any) -> None:
    summary = "show a release, a denial and an oversized event, with no key or network"
    subparsers.add_parser("demo", help=summary, description=summary).set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    import anyio

    from .demo_scenes import play

    return 0 if anyio.run(play) else 1
