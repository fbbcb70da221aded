"""`streamguard evidence`: read, verify, export and prune the record of decisions."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.decision import STRICTNESS
from ..core.errors import ConfigError
from . import stores
from .stores import print_json, say, when

if TYPE_CHECKING:
    from ..store.durable import DurableStore

_KINDS = ("output", "tool_call", "tool_result", "review", "prune")


def register(subparsers: Any) -> None:
    group = stores.add_group(subparsers, "evidence", "read and verify the record of decisions")

    parser = stores.add_command(group, "list", "list records, newest first", _list)
    stores.add_list_options(parser)
    parser.add_argument("--kind", choices=_KINDS, type=str.lower)
    parser.add_argument("--verdict", choices=list(STRICTNESS), type=str.lower)

    parser = stores.add_command(group, "show", "print one record", _show)
    parser.add_argument("id", help="the decision's id")

    parser = stores.add_command(group, "verify", "check the chain and print its head", _verify)
    parser.add_argument(
        "--head", metavar="N:HASH", type=_head, help="a head printed earlier, which must still hold"
    )

    parser = stores.add_command(group, "export", "write every record as JSON Lines", _export)
    parser.add_argument("--output", metavar="FILE", type=Path, help="a new file (default: stdout)")

    parser = stores.add_command(group, "prune", "remove the oldest records", _prune)
    age = parser.add_mutually_exclusive_group(required=True)
    age.add_argument("--before", metavar="DATE", type=_date, help="ISO 8601; UTC unless it says")
    age.add_argument("--older-than", metavar="DAYS", type=_days_ago, dest="before")


def _head(text: str) -> tuple[int, str]:
    if match := re.fullmatch(r"(\d+):([0-9a-f]{64})", text.strip().lower()):
        return int(match[1]), match[2]
    raise argparse.ArgumentTypeError("must be a head as `verify` prints it: NUMBER:HASH")


def _date(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("must be like 2030-01-31 or 2030-01-31T12:00Z") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _days_ago(text: str) -> float:
    return time.time() - stores.count(text.removesuffix("d")) * 86_400


async def _list(store: DurableStore, args: argparse.Namespace) -> int:
    records = await store.evidence.list(
        task_id=args.task, kind=args.kind, verdict=args.verdict, limit=args.limit
    )
    if args.json:
        print_json([asdict(record) for record in records])
    elif records:
        rows = (
            (r.id, when(r.time), r.kind, r.verdict, r.code, r.tool or r.model, r.task_id)
            for r in records
        )
        header = ("ID", "TIME", "KIND", "VERDICT", "CODE", "TOOL OR MODEL", "TASK")
        stores.print_table(header, rows, args.limit)
    else:
        say("No records.")
    return 0


async def _show(store: DurableStore, args: argparse.Namespace) -> int:
    record = await store.evidence.get(args.id)
    if record is None:
        raise ConfigError(f"this store has no evidence record {args.id}")
    if args.json:
        print_json(asdict(record))
    else:
        stores.print_fields({**asdict(record), "time": when(record.time)})
    return 0


async def _verify(store: DurableStore, args: argparse.Namespace) -> int:
    from ..store.audit import Link

    found = await store.audit.verify(args.head and Link(*args.head))
    if args.json:
        # The head of a broken chain is not one to keep.
        intact = {"records": found.records, "pruned": found.base.seq, "head": str(found.head)}
        details = {"problem": found.problem} if found.problem else intact
        print_json({"ok": not found.problem, **details})
    elif found.problem:
        say(f"The chain is broken: {found.problem}.")
    else:
        say("The chain is intact.")
        say(f"records: {found.records}")
        stores.print_fields({"pruned": found.base.seq, "head": str(found.head)})
    return 1 if found.problem else 0


async def _export(store: DurableStore, args: argparse.Namespace) -> int:
    if args.output is None:
        head = await store.audit.export(say)
        print(f"head: {head}", file=sys.stderr)
        return 0
    file = open(args.output, "x", encoding="utf-8", newline="\n", opener=_private)  # noqa: SIM115
    try:
        with file:
            head = await store.audit.export(lambda entry: print(entry, file=file))
    except BaseException:
        args.output.unlink()  # Part of an export could be taken for the whole.
        raise
    (print_json if args.json else stores.print_fields)({"head": str(head)})
    return 0


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


async def _prune(store: DurableStore, args: argparse.Namespace) -> int:
    pruned = await store.audit.prune(args.before)
    if args.json:
        print_json({"pruned": pruned})
    else:
        say(f"pruned: {pruned}")
    return 0
