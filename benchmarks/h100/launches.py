"""Counts what a compiled GPU program launches, from the text of its HLO."""

import re
from collections import Counter

_KINDS = {"fusion": "kernels", "custom-call": "kernels", "sort": "kernels", "copy": "copies"}
_INSTRUCTION = re.compile(rf" = .*? ({'|'.join(_KINDS)}|while|conditional|call)\((.*)")
_WAIT = Counter(waits=1)


class Launches:
    """A count has `kernels`, `copies` and `waits`: times that the host reads a condition.

    What runs depends on the data. With `busy`, every loop of unknown length takes one turn and
    every branch its larger arm; otherwise they take no turn and the smaller arm.
    """

    def __init__(self, text: str, *, busy: bool):
        self._busy = busy
        blocks = re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
        self._computations = {name: _INSTRUCTION.findall(body) for name, body in blocks}

    def of_program(self) -> Counter:
        return self._computation("ENTRY")

    def of_iteration(self) -> Counter:
        """Of one turn of the program's largest outer loop."""
        turns = [self._turn(rest) for kind, rest in self._computations["ENTRY"] if kind == "while"]
        return max(turns, key=Counter.total)

    def _computation(self, name: str) -> Counter:
        return sum((self._instruction(*each) for each in self._computations[name]), Counter())

    def _instruction(self, kind: str, rest: str) -> Counter:
        if kind == "while":
            if length := _fixed_length(rest):
                return Counter({name: length * n for name, n in self._turn(rest).items()})
            last_test = self._called("condition", rest)[0] + _WAIT
            return last_test + self._turn(rest) if self._busy else last_test
        if kind == "conditional":
            arms = self._called(r"\w+_computations?", rest)
            return (max if self._busy else min)(arms, key=Counter.total) + _WAIT
        return self._called("to_apply", rest)[0] if kind == "call" else Counter([_KINDS[kind]])

    def _turn(self, loop: str) -> Counter:
        body = self._called("body", loop)[0]
        return body if _fixed_length(loop) else body + self._called("condition", loop)[0] + _WAIT

    def _called(self, attribute: str, rest: str) -> list[Counter]:
        values = " ".join(re.findall(rf"\b{attribute}=(\{{.*?\}}|%[\w.-]+)", rest))
        return [self._computation(name) for name in re.findall(r"%[\w.-]+", values)]


def _fixed_length(loop: str) -> int:
    found = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop)
    return int(found[1]) if found else 0
