"""The result of a call that never reached its tool."""


class NotRun(str):
    """The reason why a call was not run. A toolset returns it as an error, so that it counts as no effect."""
