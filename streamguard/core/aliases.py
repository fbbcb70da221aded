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
# Providers' built-in tools, from the name in an event to the names that people know them by.
_BUILT_IN = {
    "shell": ("bash",),
    "shell_call": ("shell", "bash"),
    "local_shell_call": ("local_shell", "shell", "bash"),
    "computer_call": ("computer", "computer_use_preview", "bash"),
    "code_interpreter": ("code_execution", "bash"),
    "apply_patch_call": ("apply_patch", "file_write"),
    "str_replace_based_edit_tool": ("text_editor", "file_write"),
    "str_replace_editor": ("text_editor", "file_write"),
    "tool_search_call": ("tool_search",),
}
_HOSTED = {"web_search": ("web_search_preview", "google_search"), "web_fetch": ("url_context",)}


def other_names(name: str, hosted: bool = False) -> tuple[str, ...]:
    """The names besides its own by which a rule can refer to a tool."""
    name = name.lower()
    as_hosted = _HOSTED.get(name, ()) if hosted else ()
    return (standard_action(name), *_BUILT_IN.get(name, ()), *as_hosted)


def standard_action(name: str) -> str:
    """The action that a tool's name stands for. An unknown name is its own, in lower case."""
    name = name.lower()
    return _ACTIONS.get(name, name)
