"""One turn in each library: from a URL to an async function that joins notes.

Each imports only its own library, and runs in its own process. The bare clients validate nothing.
instructor and pydantic-ai validate the answer, and use their default transports. Ours validates
the input too.
"""

import json

from task import INSTRUCTIONS, KEY, MODEL, body, note_type


def bare_aiohttp(url):
    import aiohttp

    unbounded = aiohttp.TCPConnector(limit=0)  # The default would cap the concurrency at 100.
    session = aiohttp.ClientSession(connector=unbounded, headers={"Authorization": f"Bearer {KEY}"})

    async def join(parts):
        request = {"model": MODEL, **body(parts)}
        async with session.post(f"{url}/chat/completions", json=request) as response:
            message = (await response.json())["choices"][0]["message"]
        return json.loads(message["tool_calls"][0]["function"]["arguments"])["text"]

    return join


def bare_litellm(url):
    import litellm

    async def join(parts):
        reply = await litellm.acompletion(
            f"openai/{MODEL}", api_base=url, api_key=KEY, **body(parts)
        )
        return json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["text"]

    return join


def with_instructor(url):
    import instructor

    client = instructor.from_provider(
        f"openai/{MODEL}", async_client=True, base_url=url, api_key=KEY, mode=instructor.Mode.TOOLS
    )
    note = note_type()

    async def join(parts):
        return (await client.create(response_model=note, messages=body(parts)["messages"])).text

    return join


def with_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=KEY))
    agent = Agent(model, output_type=note_type(), instructions=INSTRUCTIONS)

    async def join(parts):
        return (await agent.run("\n".join(parts))).output.text

    return join


def litellm_model(url):
    from agent_turn import LiteLLM

    return LiteLLM(f"openai/{MODEL}", api_base=url, api_key=KEY)


def server_model(url):
    from agent_turn import OpenAIServer

    return OpenAIServer(MODEL, base_url=url, api_key=KEY)


def ours_litellm(url):
    return _ours(litellm_model(url))


def ours_server(url):
    return _ours(server_model(url))


def _ours(model):
    from agent_turn import Turn

    turn = Turn(list[str], note_type(), instructions=INSTRUCTIONS, model=model)

    async def join(parts):
        return (await turn(parts)).text

    return join
