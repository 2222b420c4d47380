"""A fold of a plain function: the shape changes the grouping, and never the order."""

from combinators import fold


def bracket(a: str, b: str) -> str:
    return f"({a} {b})"


if __name__ == "__main__":
    for shape in ("balanced", "stable", "left"):
        run = fold(list("abcdefgh"), bracket, shape=shape)
        plan = run.plan()
        print(f"{shape:8}  {plan.calls} calls, depth {plan.depth}  {run.wait()}")
