"""Plans of steps that follow each other."""

from dataclasses import replace

from agent_turn import Plan


def then(first: Plan, second: Plan) -> Plan:
    """The plan of one after the other."""
    return replace(first + second, depth=first.depth + second.depth, known=second.known)
