import os

import pytest

# Before any framework is imported: none of them may trace to, or check with, its makers.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
)


@pytest.fixture
def ran():
    """The tool calls that really happened."""
    return []


@pytest.fixture
def guard(configured):
    from tests.frameworks.support import POLICY

    return configured(POLICY, durable=True)
