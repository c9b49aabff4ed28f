"""The `openai` SDK, in manual loops. Streams go through its accumulating helpers."""

import json

import openai
from job import API_KEY, Job, serve_jobs
from openai.lib.streaming.chat import ChatCompletionStreamState


def list_functions(job: Job) -> list[dict]:
    return [
        {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": tool["input_schema"],
        }
        for tool in job.tools
    ]


def create_completion(job: Job, client, **request):
    if not job.stream:
        return client.chat.completions.create(**request)
    state = ChatCompletionStreamState()
    usage = {"include_usage": True}
    for chunk in client.chat.completions.create(**request, stream=True, stream_options=usage):
        state.handle_chunk(chunk)
    return state.get_final_completion()


def run_chat(job: Job, client):
    tools = [{"type": "function", "function": function} for function in list_functions(job)]
    messages = []
    for prompt in job.prompts:
        new_items = [{"role": "user", "content": prompt}]
        while new_items:
            messages += new_items
            reply = create_completion(job, client, model=job.model, tools=tools, messages=messages)
            message = reply.choices[0].message
            messages.append(message)
            new_items = [
                {
                    "role": "tool",
                    "tool_call_id": call.id,
                    "content": job.run_tool(
                        call.function.name, json.loads(call.function.arguments)
                    ),
                }
                for call in message.tool_calls or []
            ]
        yield message.content


def create_response(job: Job, client, **request):
    if not job.stream:
        return client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        return stream.get_final_response()


def run_responses(job: Job, client):
    tools = [{"type": "function", "strict": False, **function} for function in list_functions(job)]
    history, chain_parameters = [], {}
    for prompt in job.prompts:
        new_items = [{"role": "user", "content": prompt}]
        while new_items:
            history += new_items
            reply = create_response(
                job, client, model=job.model, tools=tools, input=history, **chain_parameters
            )
            if job.variant == "chained":
                history, chain_parameters = [], {"previous_response_id": reply.id}
            else:
                history += reply.output
            new_items = [
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": job.run_tool(call.name, json.loads(call.arguments)),
                }
                for call in reply.output
                if call.type == "function_call"
            ]
        yield reply.output_text


def run_conversation(job: Job):
    if job.variant.startswith("azure"):
        client = openai.AzureOpenAI(
            azure_endpoint=job.url, api_key=API_KEY, api_version="2025-04-01-preview"
        )
    else:
        client = openai.OpenAI(base_url=f"{job.url}/v1", api_key=API_KEY)
    return (run_chat if job.variant.endswith("chat") else run_responses)(job, client)


serve_jobs(run_conversation)
