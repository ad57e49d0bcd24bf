"""A child process that infers a frozen graph's types and shapes: names as JSON, a line break, the graph."""

import json
import sys

from workbench.local import runtime


def main() -> None:
    names = json.loads(sys.stdin.buffer.readline())
    print(json.dumps(runtime.inferred(sys.stdin.buffer.read(), names)))
