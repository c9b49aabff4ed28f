"""The OpenAI Agents SDK."""

import asyncio
import json

import agents
import openai
from job import API_KEY, Job, serve_jobs

agents.set_tracing_disabled(True)


def create_function_tool(job: Job, tool: dict):
    async def invoke_tool(_context, arguments: str) -> str:
        return job.run_tool(tool["name"], json.loads(arguments))

    return agents.FunctionTool(tool["name"], tool["description"], tool["input_schema"], invoke_tool)


async def run_conversation(job: Job) -> list[str]:
    is_chat = job.variant == "chat"
    model = agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel
    tools = [create_function_tool(job, tool) for tool in job.tools]
    history, texts = [], []
    async with openai.AsyncOpenAI(base_url=f"{job.url}/v1", api_key=API_KEY) as client:
        agent = agents.Agent(
            "assistant", instructions="Be brief.", model=model(job.model, client), tools=tools
        )
        for prompt in job.prompts:
            history.append({"role": "user", "content": prompt})
            if job.stream:
                result = agents.Runner.run_streamed(agent, history)
                async for _ in result.stream_events():
                    pass
            else:
                result = await agents.Runner.run(agent, history)
            history = result.to_input_list()
            texts.append(result.final_output)
    return texts


serve_jobs(lambda job: asyncio.run(run_conversation(job)))
