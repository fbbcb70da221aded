"""Our side of the safety table: one rule, and an authorizer that fails on cue.

As a program it is the `streamguard` command with that authorizer added, because a config file
cannot name one.
"""

import sys

from benchmarks import answers
from benchmarks.worker import fail_on_cue
from streamguard import Decision, Event, Guard, cli

POLICY = f'[[rule]]\nid = "codename"\nliteral = ["{answers.FORBIDDEN}"]\naction = "deny"\n'


async def authorize(event: Event) -> Decision:
    await fail_on_cue("".join(event.output.text))
    return Decision.allow()


if __name__ == "__main__":
    build = Guard.from_config
    Guard.from_config = lambda config, *more, **options: build(config, authorize, *more, **options)
    sys.exit(cli.main())
