"""The result of a call that never reached its tool."""


class NotRun(str):
    """Says why. A toolset returns it as an error's content, so that the call counts as no effect."""
