"""pydantic-ai."""

import asyncio

from job import API_KEY, Job, serve_jobs
from pydantic_ai import Agent, Tool
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider


async def discard_events(_context, events) -> None:
    async for _ in events:
        pass


async def run_conversation(job: Job) -> list[str]:
    if job.variant == "messages":
        model = AnthropicModel(
            job.model, provider=AnthropicProvider(base_url=job.url, api_key=API_KEY)
        )
    else:
        model_class = OpenAIChatModel if job.variant == "chat" else OpenAIResponsesModel
        model = model_class(
            job.model, provider=OpenAIProvider(base_url=f"{job.url}/v1", api_key=API_KEY)
        )
    tools = [
        Tool.from_schema(
            job.create_function(tool["name"]),
            tool["name"],
            tool["description"],
            tool["input_schema"],
        )
        for tool in job.tools
    ]
    agent = Agent(model, instructions="Be brief.", tools=tools, model_settings={"max_tokens": 4096})
    history, texts = [], []
    async with agent:
        for prompt in job.prompts:
            result = await agent.run(
                prompt,
                message_history=history,
                event_stream_handler=discard_events if job.stream else None,
            )
            history = result.all_messages()
            texts.append(result.output)
    return texts


serve_jobs(lambda job: asyncio.run(run_conversation(job)))
