"""The standard actions behind the many names that agents give to the same tool."""

_NAMES = {
    "bash": ("exec", "process", "code_execution", "terminal", "computer"),
    "file_write": ("write", "edit", "apply_patch", "write_file", "patch"),
    "web_fetch": (
        "web_search",
        "x_search",
        "browser",
        "http",
        "webfetch",
        "websearch",
        "web_extract",
    ),
    "wallet.transfer": ("wallet_transfer",),
    "contract.call": ("contract_call",),
}
_ACTIONS = {name: action for action, names in _NAMES.items() for name in names}


def standard_action(name: str) -> str:
    """The action that a tool's name stands for. An unknown name is its own, in lower case."""
    name = name.lower()
    return _ACTIONS.get(name, name)
