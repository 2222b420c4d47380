"""Text without its line wrapping."""


def one_line(text: str) -> str:
    """The form that a prompt shows, in which the wrapping of lines makes no difference."""
    return " ".join(text.split())
