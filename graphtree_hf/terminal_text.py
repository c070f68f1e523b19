"""Make untrusted text safe to print."""


def escape_control_characters(text: str) -> str:
    """Return `text` as one line with escape sequences for its control characters, so that a terminal executes none."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))
