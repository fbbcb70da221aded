"""Text on its way to a terminal."""


def printable(text: str) -> str:
    """`text` on one line, with control, bidirectional and other invisible characters spelled out.

    A file name or a model's words can otherwise move the cursor, or reorder what a reader sees.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
