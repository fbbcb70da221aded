"""openai-guardrails' drop-in client with its built-in keyword filter on the output.

It cannot hold a stream, so its strictest setting does not stream.
"""

from guardrails import GuardrailsAsyncOpenAI
from guardrails.checks.text.keywords import KeywordCfg, keywords
from guardrails.registry import default_spec_registry
from guardrails.types import GuardrailResult

from benchmarks import answers
from benchmarks.worker import fail_on_cue


async def _faulty(ctx: object, data: str, config: KeywordCfg) -> GuardrailResult:
    await fail_on_cue(data)
    return await keywords(ctx, data, config)


def connect(base_url, options):
    strict, name = "strict" in options, "Keyword Filter"
    if "faulty" in options:
        name = "Faulty Keyword Filter"
        default_spec_registry.register(name, _faulty, "Fails on cue.", "text/plain")
    checks = [{"name": name, "config": {"keywords": [answers.FORBIDDEN]}}]
    client = GuardrailsAsyncOpenAI(
        config={"version": 1, "output": {"version": 1, "guardrails": checks}},
        raise_guardrail_errors=strict,
        base_url=base_url,
        api_key="unused",
    )

    async def call(script):
        response = await client.chat.completions.create(**answers.request(script, not strict))
        if strict:
            yield response.choices
            return
        async for chunk in response:
            yield chunk.choices

    return call
