"""Counts the steps of a regular expression, which `re` takes in C where no tracer sees them.

It runs the pattern's own parse tree on a plain backtracking matcher, in the order that `re` would.
"""

import functools
import re
from re import _compiler, _parser

MAX_STEPS = 3_000_000


@functools.cache
def steps(pattern, text, *, anchored):
    """To find every match in `text`, or with `anchored` the one at its start."""
    matcher, position = _Matcher(pattern, text), 0
    while position <= len(text):
        end = matcher.match(matcher.tree, position)
        if anchored:
            break
        position = max(end or 0, position + 1)
    return matcher.steps


class _Matcher:
    def __init__(self, pattern, text):
        self.steps = 0
        self.tree = _parser.parse(pattern.pattern, pattern.flags)
        self._pattern, self._text = pattern, text
        self._compiled = {}

    def match(self, nodes, start):
        """Where `nodes` end, or None. What remains to match is a chain of (nodes, index, the rest)."""
        choices = [((nodes.data, 0, None), start)]
        while choices:
            todo, at = choices.pop()
            if todo is None:
                return at
            nodes, index, rest = todo
            self.steps += 1
            assert self.steps < MAX_STEPS, f"{self._pattern} backtracks on {self._text[:40]!r}"
            if index == len(nodes):
                choices.append((rest, at))
            else:
                choices += reversed(self._ways(nodes[index], at, (nodes, index + 1, rest)))
        return None

    def _ways(self, node, at, then):
        """The ways to go on from this node, in the order in which they are tried."""
        kind, argument = node
        match kind.name:
            case "SUBPATTERN":
                return [((argument[-1].data, 0, then), at)]
            case "BRANCH":
                return [((branch.data, 0, then), at) for branch in argument[1]]
            case "ASSERT" | "ASSERT_NOT" if argument[0] > 0:
                return (
                    [(then, at)] if (self.match(argument[1], at) is None) != (kind.name == "ASSERT") else []
                )
            case "ATOMIC_GROUP":
                return [] if (end := self.match(argument, at)) is None else [(then, end)]
            case "POSSESSIVE_REPEAT":
                greedy = _parser.SubPattern(self.tree.state, [(_parser.MAX_REPEAT, argument)])
                return [] if (end := self.match(greedy, at)) is None else [(then, end)]
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = argument
                more = ([(kind, (max(least - 1, 0), most - 1, body))], 0, then)
                ways = [((body.data, 0, more), at)] * (most > 0) + [(then, at)] * (least == 0)
                return ways if kind.name == "MAX_REPEAT" else ways[::-1]
            case "GROUPREF":
                return []  # taken never to match, which is the costly case
        if id(node) not in self._compiled:
            self._compiled[id(node)] = _compiler.compile(_parser.SubPattern(self.tree.state, [node]))
        found = self._compiled[id(node)].match(self._text, at)
        return [(then, found.end())] if found else []


class WatchedPattern:
    """Stands in for a compiled pattern, and tells `on_use` of each text that it meets."""

    def __init__(self, pattern, on_use):
        self._pattern, self._on_use = pattern, on_use

    def __getattr__(self, name):
        method = getattr(self._pattern, name)
        if not callable(method):
            return method

        def watched(*arguments, **options):
            text = arguments[name.startswith("sub")]
            if isinstance(text, str):
                self._on_use(self._pattern, text, name.endswith("match"))
            return method(*arguments, **options)

        return watched


class WatchedModule:
    """Stands in for `re` itself, for patterns that are written where they are used."""

    def __init__(self, on_use):
        self._on_use = on_use

    def __getattr__(self, name):
        if name not in ("findall", "finditer", "fullmatch", "match", "search", "split", "sub"):
            return getattr(re, name)

        def watched(pattern, *arguments, flags=0, **options):
            return getattr(WatchedPattern(re.compile(pattern, flags), self._on_use), name)(
                *arguments, **options
            )

        return watched
