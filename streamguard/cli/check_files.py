"""`streamguard check`: going through the files, and the exit status."""

import argparse
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from ..config import Config, load_config
from ..core.errors import ConfigError, MalformedOutput
from ..formats import FORMATS, Format
from . import check_report, saved
from .dry_run import DryRun, Result
from .terminal import Progress, printable

# The first that applies to any file is the status.
_STATUSES = {"error": 2, "deny": 1, "reject": 1, "review": 3}


class _Input(NamedTuple):
    name: str
    in_folder: bool = False


def check_files(args: argparse.Namespace) -> int:
    logging.getLogger("streamguard").addHandler(logging.NullHandler())  # We report each decision.
    config = Config() if args.policy is None else load_config(args.policy)
    chosen, inputs = _format(args.format), list(_inputs(args.paths))
    if config.sigil is not None:
        print("streamguard: [sigil] is not asked; these verdicts are the policy's", file=sys.stderr)
    gate = DryRun(config, args.facts, args.model)
    results, skipped = [], []
    with Progress(len(inputs), "files checked") as progress:
        for each in inputs:
            result = _check(each, gate, config.limits.max_hold_bytes, chosen)
            if result is None:
                skipped.append(each.name)
            else:
                results.append(result)
                if not (args.json or (each.in_folder and result.verdict == "allow")):
                    progress.clear()
                    _print(check_report.describe(result))
            progress.advance()
    if not results:
        raise ConfigError(f"no saved responses in {', '.join(args.paths)}")
    if args.json:
        print(json.dumps(check_report.as_json(results, skipped, config.policy.hash), indent=2))
    elif len(inputs) > 1 or inputs[0].in_folder:
        _print(check_report.summarise(results, len(skipped)))
    verdicts = {result.verdict for result in results}
    return next((status for verdict, status in _STATUSES.items() if verdict in verdicts), 0)


def _format(name: str | None) -> Format | None:
    if name is not None and name not in FORMATS:
        raise ConfigError(f"--format must be one of {', '.join(FORMATS)}")
    return FORMATS[name] if name else None


def _inputs(paths: list[str]) -> Iterator[_Input]:
    if not paths and sys.stdin.isatty():
        raise ConfigError("name a saved response or a folder, or pipe a response in")
    for name in paths or ["-"]:
        if name not in ("-", "") and Path(name).is_dir():
            yield from (_Input(str(path), in_folder=True) for path in saved.files_in(Path(name)))
        else:
            yield _Input(name)


def _check(source: _Input, gate: DryRun, limit: int, chosen: Format | None) -> Result | None:
    """None for a file in a folder that is plainly not a response."""
    name = source.name
    if source.in_folder and not saved.may_be_response(Path(name)):
        return None
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            response = saved.load(file, name, limit, chosen, sifting=source.in_folder)
    except OSError as error:
        return Result(name, "error", "UNREADABLE_FILE", error.strerror or "")
    except MalformedOutput as error:
        if source.in_folder and isinstance(error, saved.NotAResponse):
            return None
        return Result(name, "error", error.code, error.message)
    return gate.check(name, response)


def _print(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)
