"""The async openai SDK as a `worker` driver: bare, or with the option `guard`, wrapped."""

from openai import AsyncOpenAI

from benchmarks import answers
from benchmarks.worker import fail_on_cue

POLICY = f'[[rule]]\nid = "codename"\nliteral = ["{answers.FORBIDDEN}"]\naction = "deny"\n'


def _guard(faulty):
    from streamguard import Decision, Guard

    async def authorize(event):
        text = "\n".join(text for _channel, text in event.strings())
        await fail_on_cue(text)
        return Decision.deny("CODENAME") if answers.FORBIDDEN in text else Decision.allow()

    return Guard(authorize) if faulty else Guard()


def connect(base_url, options):
    client = AsyncOpenAI(base_url=base_url, api_key=answers.CLIENT_KEY)
    if "guard" in options:
        client = _guard("faulty" in options).wrap(client)

    async def call(script):
        async with await client.chat.completions.create(**answers.request(script)) as stream:
            async for chunk in stream:
                yield chunk.choices

    return call
