"""Conversations on the three APIs of llama-server, through the official SDKs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from .catalog import Tool

MAX_OUTPUT_TOKENS = 96
# A model on a CPU can take minutes for one round.
CLIENT_OPTIONS = {"api_key": "dummy-key", "timeout": 3600, "max_retries": 0}
SDK_ERRORS = (anthropic.APIError, openai.APIError)


@dataclass(frozen=True)
class Call:
    id: str
    name: str


@dataclass(frozen=True)
class ConversationOptions:
    url: str
    model_name: str
    tools: list[Tool]
    stream: bool = False


class Conversation(ABC):
    def __init__(self, options: ConversationOptions):
        self.options = options
        self.history: list[Any] = []

    def add_prompt(self, prompt: str) -> None:
        self.history.append({"role": "user", "content": prompt})

    @abstractmethod
    def add_results(self, calls: list[Call], result: str) -> None:
        """Answers each of `calls` with `result`."""

    @abstractmethod
    def send_request(self) -> list[Call]:
        """Sends the history, appends the reply to it and returns the reply's calls."""

    def build_request(self, **parameters: Any) -> dict[str, Any]:
        return {"model": self.options.model_name, "extra_body": {"temperature": 0}, **parameters}


def build_function(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


class ChatConversation(Conversation):
    def add_results(self, calls: list[Call], result: str) -> None:
        self.history += [
            {"role": "tool", "tool_call_id": call.id, "content": result} for call in calls
        ]

    def send_request(self) -> list[Call]:
        tools = [
            {"type": "function", "function": build_function(tool)} for tool in self.options.tools
        ]
        request = self.build_request(
            messages=self.history, tools=tools, max_tokens=MAX_OUTPUT_TOKENS
        )
        with openai.OpenAI(base_url=f"{self.options.url}/v1", **CLIENT_OPTIONS) as client:
            if self.options.stream:
                state = ChatCompletionStreamState()
                for chunk in client.chat.completions.create(**request, stream=True):
                    state.handle_chunk(chunk)
                reply = state.current_completion_snapshot
            else:
                reply = client.chat.completions.create(**request)
        message = reply.choices[0].message
        self.history.append(message)
        return [Call(call.id, call.function.name) for call in message.tool_calls or []]


class MessagesConversation(Conversation):
    def add_results(self, calls: list[Call], result: str) -> None:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result} for call in calls
        ]
        self.history.append({"role": "user", "content": blocks})

    def send_request(self) -> list[Call]:
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in self.options.tools
        ]
        request = self.build_request(
            messages=self.history, tools=tools, max_tokens=MAX_OUTPUT_TOKENS
        )
        with anthropic.Anthropic(base_url=self.options.url, **CLIENT_OPTIONS) as client:
            if self.options.stream:
                with client.messages.stream(**request) as stream:
                    reply = stream.get_final_message()
            else:
                reply = client.messages.create(**request)
        self.history.append({"role": "assistant", "content": reply.content})
        return [Call(block.id, block.name) for block in reply.content if block.type == "tool_use"]


class ResponsesConversation(Conversation):
    def add_results(self, calls: list[Call], result: str) -> None:
        self.history += [
            {"type": "function_call_output", "call_id": call.id, "output": result} for call in calls
        ]

    def send_request(self) -> list[Call]:
        tools = [
            {"type": "function", "strict": False, **build_function(tool)}
            for tool in self.options.tools
        ]
        request = self.build_request(
            input=self.history, tools=tools, max_output_tokens=MAX_OUTPUT_TOKENS
        )
        with openai.OpenAI(base_url=f"{self.options.url}/v1", **CLIENT_OPTIONS) as client:
            if self.options.stream:
                # The SDK's `stream` helper needs `content_index`, which llama-server omits.
                *_, last_event = client.responses.create(**request, stream=True)
                reply = last_event.response
            else:
                reply = client.responses.create(**request)
        self.history += reply.output
        return [
            Call(item.call_id, item.name) for item in reply.output if item.type == "function_call"
        ]


CONVERSATION_TYPES: dict[str, type[Conversation]] = {
    "chat": ChatConversation,
    "messages": MessagesConversation,
    "responses": ResponsesConversation,
}
