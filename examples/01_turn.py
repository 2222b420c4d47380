"""One model call as a typed function. Set AGENT_TURN_MODEL to choose the model."""

from pydantic import BaseModel, Field

from agent_turn import Turn


class Sighting(BaseModel):
    bird: str = Field(max_length=40)
    count: int = Field(ge=1, le=10_000)


read = Turn(str, Sighting, instructions="Report which bird was seen, and how many.")

if __name__ == "__main__":
    run = read("Saw 3 puffins on the north cliff this morning.")
    print(repr(run.wait()))  # In async code: await run
    print(run.snapshot().usage)
