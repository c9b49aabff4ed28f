"""The `google-genai` SDK, whose chat object keeps the history."""

from google import genai
from google.genai import types
from job import API_KEY, Job, serve_jobs


def run_conversation(job: Job):
    client = genai.Client(api_key=API_KEY, http_options=types.HttpOptions(base_url=job.url))
    declarations = [
        types.FunctionDeclaration(
            name=tool["name"],
            description=tool["description"],
            parameters_json_schema=tool["input_schema"],
        )
        for tool in job.tools
    ]
    config = types.GenerateContentConfig(tools=[types.Tool(function_declarations=declarations)])
    chat = client.chats.create(model=job.model, config=config)
    for new_items in job.prompts:
        while new_items:
            chunks = (
                chat.send_message_stream(new_items)
                if job.stream
                else [chat.send_message(new_items)]
            )
            parts = [part for chunk in chunks for part in chunk.parts or []]
            new_items = [
                types.Part(
                    function_response=types.FunctionResponse(
                        id=call.id,
                        name=call.name,
                        response={"output": job.run_tool(call.name, call.args)},
                    )
                )
                for part in parts
                if (call := part.function_call)
            ]
        yield "".join(part.text for part in parts if part.text and not part.thought)


serve_jobs(run_conversation)
