"""The clients under test, with the models and gateway settings for each."""

from dataclasses import dataclass

from . import agents


@dataclass(frozen=True)
class Setup:
    """A model, the `style` expected in the audit log, and the gateway's `[loading]` table."""

    model: str
    style: str
    loading: str = ""


@dataclass(frozen=True)
class Client:
    name: str
    group: str
    driver: str
    variant: str
    setups: list[Setup]
    # The name of the client's own tool search, if it defers tools itself.
    search_tool: str = ""
    # The name of the tool through which the client runs scripts that call MCP tools.
    script_tool: str = ""
    # The prefix of MCP tool names in the client's requests.
    mcp_prefix: str = "mcp__tracker__"
    # If false, the gateway adds the provider key.
    sends_credential: bool = True
    # Set for the clients that run the policy scenarios.
    agent: agents.Agent | None = None


def list_search_setups(search_model: str, plain_model: str) -> list[Setup]:
    """`search_model` has hosted search and binds reasoning to the prompt; `plain_model` does not."""
    return [
        Setup(search_model, "hosted"),
        Setup(search_model, "native", 'search = "gateway"'),
        *list_plain_setups(plain_model),
    ]


def list_plain_setups(model: str) -> list[Setup]:
    return [Setup(model, "mixed"), Setup(model, "inline", 'delivery = "inline"')]


def create_clients(
    name: str, group: str, driver: str, variants: dict[str, list[Setup]], **fields
) -> list[Client]:
    return [
        Client(f"{name}-{variant}", group, driver, variant, setups, **fields)
        for variant, setups in variants.items()
    ]


BEDROCK_SEARCH_MODEL = "us.anthropic.claude-opus-5-5-v1:0"
BEDROCK_PLAIN_MODEL = "us.anthropic.claude-opus-4-1-20250805-v1:0"
CODEX_DEFAULT_MODEL = "gpt-6.3-astra"
MESSAGES = list_search_setups("claude-opus-5-5", "claude-sonnet-4-20250514")
RESPONSES = list_search_setups("gpt-6.2", "gpt-5.2")
CHAT = list_plain_setups("gpt-4.1")
GEMINI = list_plain_setups("gemini-3-pro")
API_VARIANTS = {"messages": MESSAGES, "chat": CHAT, "responses": RESPONSES}

SDKS = [
    *create_clients(
        "anthropic",
        "sdks",
        "anthropic_sdk.py",
        {
            "messages": MESSAGES,
            "runner": MESSAGES,
            "threaded-runner": MESSAGES,
            "bedrock": list_search_setups(BEDROCK_SEARCH_MODEL, BEDROCK_PLAIN_MODEL),
            "vertex": list_search_setups("claude-opus-5-5", "claude-opus-4-1@20250805"),
        },
    ),
    *create_clients(
        "openai",
        "sdks",
        "openai_sdk.py",
        {
            "chat": [*CHAT, Setup("deepseek-reasoner", "mixed")],
            "responses": RESPONSES,
            "chained": RESPONSES,
            "azure-chat": CHAT,
            "azure-responses": RESPONSES,
        },
    ),
    *create_clients(
        "google",
        "sdks",
        "google_sdk.py",
        {"gemini": GEMINI + list_plain_setups("gemini-2.5-flash")},
    ),
    *create_clients(
        "boto3",
        "sdks",
        "boto3_sdk.py",
        {
            "converse": [
                Setup(BEDROCK_SEARCH_MODEL, "inline"),
                *list_plain_setups(BEDROCK_PLAIN_MODEL),
            ]
        },
        sends_credential=False,
    ),
]

FRAMEWORKS = [
    *create_clients(
        "agents", "frameworks", "agents_sdk.py", {"chat": CHAT, "responses": RESPONSES}
    ),
    *create_clients("langchain", "frameworks", "langchain_agent.py", API_VARIANTS),
    *create_clients("pydantic", "frameworks", "pydantic_agent.py", API_VARIANTS),
    *create_clients("vercel", "frameworks", "vercel.mjs", API_VARIANTS | {"stateless": RESPONSES}),
]

CLIS = [
    *create_clients(
        "claude-code",
        "clis",
        "claude_code.py",
        {"default": [Setup("claude-opus-5-5", "eager")]},
        search_tool="ToolSearch",
        agent=agents.ClaudeCode(),
    ),
    *create_clients(
        "claude-code", "clis", "claude_code.py", {"search-off": MESSAGES}, agent=agents.ClaudeCode()
    ),
    *create_clients(
        "codex",
        "clis",
        "codex.py",
        {"default": [Setup(CODEX_DEFAULT_MODEL, "eager")]},
        script_tool="exec",
        agent=agents.Codex(),
    ),
    *create_clients(
        "codex",
        "clis",
        "codex.py",
        {"search": [Setup("gpt-5.5", "eager")], "direct": [Setup(CODEX_DEFAULT_MODEL, "eager")]},
        search_tool="tool_search",
    ),
    *create_clients(
        "codex", "clis", "codex.py", {"other": list_search_setups("gpt-7-custom", "local-coder")}
    ),
    *create_clients(
        "gemini-cli",
        "clis",
        "gemini_cli.py",
        {"default": GEMINI},
        mcp_prefix="mcp_tracker_",
        agent=agents.GeminiCli(),
    ),
    *create_clients(
        "opencode1",
        "clis",
        "opencode1.py",
        {"messages": MESSAGES, "chat": CHAT},
        mcp_prefix="tracker_",
        agent=agents.Opencode1(),
    ),
    *create_clients(
        "opencode1",
        "clis",
        "opencode1.py",
        {"responses": RESPONSES},
        mcp_prefix="tracker_",
        agent=agents.Opencode1(uses_patch_tool=True),
    ),
    *create_clients(
        "opencode2",
        "clis",
        "opencode2.py",
        {"messages": [Setup("claude-opus-5-5", "eager")], "chat": [Setup("gpt-4.1", "eager")]},
        script_tool="execute",
        agent=agents.Opencode2(),
    ),
    *create_clients(
        "opencode2",
        "clis",
        "opencode2.py",
        {"responses": [Setup("gpt-6.2", "eager")]},
        script_tool="execute",
        agent=agents.Opencode2(uses_patch_tool=True),
    ),
]

CLIENTS = SDKS + FRAMEWORKS + CLIS
