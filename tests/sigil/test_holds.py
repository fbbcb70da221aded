import pytest

from streamguard.core.decision import Decision
from streamguard.core.event import ToolCall
from streamguard.sigil import build_rejection_context
from tests.sigil.events import output_event, tool_event
from tests.sigil.mock import JWKS

pytestmark = pytest.mark.anyio

TWO_CALLS = output_event("", ToolCall("pay", {}, "a"), ToolCall("mail", {}, "b"))


@pytest.fixture
def approved(sigil):
    """The service holds every tool. An action in this set has one approval to use up."""
    approvals, publish = set(), sigil.on_get

    def answer(request):
        action = request["intent"]["action"]
        if action != "model.inference" and action not in approvals:
            return sigil.answer(request, "PENDING", holdId=f"hold-{action}")
        approvals.discard(action)
        return sigil.answer(request)

    def state(path):
        return 200, {"state": "ALLOWED" if path.split("-")[-1] in approvals else "PENDING"}

    sigil.on_post = answer
    sigil.on_get = lambda path: publish(path) if path == JWKS else state(path)
    return approvals


@pytest.mark.parametrize("status", [200, 202])
async def test_a_hold_is_a_review(sigil, connect, status):
    sigil.on_post = lambda request: (status, sigil.answer(request, "PENDING", holdId="hold-1")[1])
    decision = await connect()(tool_event("pay", {}))
    assert (decision.verdict, decision.hold_id) == ("review", "hold-1")
    assert decision.remote_records[0]["status"] == "PENDING"


async def test_an_outage_does_not_release_a_hold(sigil, connect, approved):
    client, event = connect(fail_mode="open"), tool_event("pay", {})
    await client(event)
    sigil.on_post = lambda _: (503, {})
    for _ in range(2):
        decision = await client(event)
        assert (decision.verdict, decision.hold_id) == ("review", "hold-pay")


async def test_two_holds_approved_one_after_the_other(sigil, connect, approved):
    client = connect()
    assert (await client(TWO_CALLS)).hold_id == "hold-pay,hold-mail"
    approved.add("pay")
    for _ in range(3):
        assert (await client(TWO_CALLS)).hold_id == "hold-mail"
    approved.add("mail")
    decision = await client(TWO_CALLS)
    assert decision.allowed and len(decision.remote_records) == 3
    assert (await client(TWO_CALLS)).hold_id == "hold-pay,hold-mail"


async def test_a_kept_allow_does_not_outlive_its_policy(sigil, connect, approved):
    client = connect()
    approved.add("pay")
    await client(TWO_CALLS)
    approved.add("mail")
    sigil.policy = "b" * 64
    assert (await client(TWO_CALLS)).hold_id == "hold-pay"


async def test_another_process_can_wait_for_every_approval(connect, approved):
    hold_id = (await connect()(TWO_CALLS)).hold_id
    approved.add("pay")
    assert await connect().still_held(hold_id)
    approved.add("mail")
    assert not await connect().still_held(hold_id)
    assert (await connect()(TWO_CALLS)).allowed


def test_rejection_context_of_a_hold():
    held = Decision("review", "ANY", hold_id="hold-1", policy_hash="a" * 64)
    context = build_rejection_context(held, "pay", "task-1")
    assert "identical" in context.pop("sigil_next_steps")
    assert list(context.items()) == [
        ("sigil_decision", "PENDING"),
        ("sigil_error_code", "SIGIL_CONSENSUS_HOLD_REQUIRED"),
        ("sigil_message", "This action is waiting for a person's approval."),
        ("sigil_hold_id", "hold-1"),
        ("sigil_policy_hash", "a" * 64),
        ("sigil_task_id", "task-1"),
        ("sigil_action_taken", "pending_approval"),
    ]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("SIGIL_UNREACHABLE", "outage"),
        ("SIGIL_MODEL_SPEND_LIMIT_EXCEEDED", "no more model calls"),
        ("SIGIL_MODEL_TOKEN_LIMIT_EXCEEDED", "no more model calls"),
        ("SIGIL_MODEL_USAGE_UNAVAILABLE", "usage"),
        ("SIGIL_LOOP_LIMIT_EXCEEDED", "new task"),
        ("SIGIL_LIMIT_STORE_UNAVAILABLE", "precaution"),
        (None, "'pay{0}'"),
    ],
)
def test_rejection_context_of_a_denial(code, advice):
    context = build_rejection_context(Decision("deny", code), "pay{0}")
    assert (context["sigil_decision"], context["sigil_action_taken"]) == ("DENIED", "halted")
    assert context["sigil_error_code"] == (code or "SIGIL_POLICY_VIOLATION")
    assert advice in context["sigil_next_steps"] and context["sigil_message"]


def test_an_allow_has_no_rejection_context():
    with pytest.raises(ValueError, match="allowed"):
        build_rejection_context(Decision.allow(), "pay")
