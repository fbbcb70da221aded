"""`streamguard check`: its arguments. The work is in check_files.py, which loads the gate."""

import argparse
import json
from typing import Any


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check",
        help="put saved responses through the gate",
        description="Put saved responses through the gate, and print each verdict with its "
        "findings and usage. No model text is printed, nothing is stored and nobody is contacted.",
        epilog="Exit status: 0 released, 1 denied or rejected, 2 error, 3 held for review.",
    )
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a response body, or a folder of them; - is stdin"
    )
    parser.add_argument("--policy", metavar="FILE", help="default: the built-in credentials rule")
    parser.add_argument(
        "--format", type=str.lower, help="such as openai-chat or anthropic; default: by the content"
    )
    parser.add_argument("--model", help="the model of responses that name none, such as Bedrock's")
    parser.add_argument(
        "--facts", type=_facts, default={}, metavar="JSON", help="the run's facts, for conditions"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from .check_files import check_files

    return check_files(args)


def _facts(text: str) -> dict[str, Any]:
    try:
        facts = json.loads(text)
    except ValueError:
        facts = None
    if not isinstance(facts, dict):
        raise argparse.ArgumentTypeError("""give a JSON object, such as '{"tier": "free"}'""")
    return facts
