"""The `anthropic` SDK: a manual loop on three platforms, and the tool runner."""

import anthropic
from job import API_KEY, Job, serve_jobs


def create_client(job: Job):
    match job.variant:
        case "bedrock":
            return anthropic.AnthropicBedrock(
                base_url=job.url, api_key=API_KEY, aws_region="us-east-1"
            )
        case "vertex":
            return anthropic.AnthropicVertex(
                base_url=f"{job.url}/v1", access_token=API_KEY, project_id="demo", region="us-east5"
            )
        case _:
            return anthropic.Anthropic(base_url=job.url, api_key=API_KEY)


def run_manual_turn(job: Job, client, messages: list):
    request = {"model": job.model, "max_tokens": 4096, "tools": job.tools, "messages": messages}
    while True:
        if job.stream:
            with client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request)
        messages.append({"role": "assistant", "content": reply.content})
        results = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": job.run_tool(block.name, block.input),
            }
            for block in reply.content
            if block.type == "tool_use"
        ]
        if reply.stop_reason != "tool_use":
            return reply
        messages.append({"role": "user", "content": results})


def run_tool_runner_turn(job: Job, client, messages: list):
    tools = [anthropic.beta_tool(job.create_function(tool["name"]), **tool) for tool in job.tools]
    options = {"thread": False} if job.variant == "runner" else {}
    runner = client.beta.messages.tool_runner(
        model=job.model,
        max_tokens=4096,
        tools=tools,
        messages=list(messages),
        stream=job.stream,
        **options,
    )
    for step in runner:
        reply = step.get_final_message() if job.stream else step
        messages.append({"role": "assistant", "content": reply.content})
        if results := runner.generate_tool_call_response():
            messages.append(results)
    return reply


def run_conversation(job: Job):
    client, messages = create_client(job), []
    run_turn = run_tool_runner_turn if job.variant.endswith("runner") else run_manual_turn
    for prompt in job.prompts:
        messages.append({"role": "user", "content": prompt})
        reply = run_turn(job, client, messages)
        yield "".join(block.text for block in reply.content if block.type == "text")


serve_jobs(run_conversation)
