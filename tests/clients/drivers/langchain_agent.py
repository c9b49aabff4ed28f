"""LangChain's agent loop."""

from job import API_KEY, Job, serve_jobs
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI


def run_conversation(job: Job):
    options = {"model": job.model, "api_key": API_KEY, "streaming": job.stream}
    if job.variant == "messages":
        model = ChatAnthropic(base_url=job.url, max_tokens=4096, **options)
    else:
        is_responses = job.variant == "responses"
        model = ChatOpenAI(base_url=f"{job.url}/v1", use_responses_api=is_responses, **options)
    tools = [
        StructuredTool(
            name=tool["name"],
            description=tool["description"],
            args_schema=tool["input_schema"],
            func=job.create_function(tool["name"]),
        )
        for tool in job.tools
    ]
    agent, messages = create_agent(model, tools, system_prompt="Be brief."), []
    for prompt in job.prompts:
        messages = agent.invoke({"messages": [*messages, ("user", prompt)]})["messages"]
        yield messages[-1].text


serve_jobs(run_conversation)
