"""A catalog of 36 tools on six MCP servers. The definitions are short, for models that run on a CPU."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]


def define_tool(server: str, name: str, description: str, *parameter_names: str) -> Tool:
    """Every parameter is a required string."""
    schema = {
        "type": "object",
        "properties": {parameter: {"type": "string"} for parameter in parameter_names},
        "required": list(parameter_names),
    }
    return Tool(f"mcp__{server}__{name}", description, schema)


CATALOG = [
    define_tool("calendar", "create_event", "Add an event to the calendar.", "title", "time"),
    define_tool("calendar", "list_events", "List the events on a date.", "date"),
    define_tool("calendar", "cancel_event", "Cancel a calendar event.", "title"),
    define_tool("calendar", "move_event", "Reschedule an event.", "title", "time"),
    define_tool("calendar", "find_free_slot", "Find when a person is available.", "person"),
    define_tool("calendar", "set_reminder", "Set a reminder.", "text", "time"),
    define_tool("mail", "send_email", "Send an email.", "to", "body"),
    define_tool("mail", "search_inbox", "Find emails by keyword.", "keyword"),
    define_tool("mail", "forward_email", "Forward an email to someone.", "id", "to"),
    define_tool("mail", "archive_email", "Move an email to the archive.", "id"),
    define_tool("mail", "block_sender", "Block all email from an address.", "address"),
    define_tool("mail", "get_contact", "Get a contact's phone number and address.", "person"),
    define_tool("tracker", "create_issue", "Open a new bug report or feature request.", "title"),
    define_tool("tracker", "get_issue", "Get the status and details of an issue.", "id"),
    define_tool("tracker", "close_issue", "Close an issue as resolved.", "id"),
    define_tool("tracker", "assign_issue", "Assign an issue to a person.", "id", "person"),
    define_tool("tracker", "add_comment", "Post a comment on an issue.", "id", "text"),
    define_tool("tracker", "add_label", "Add a label to an issue.", "id", "label"),
    define_tool("drive", "read_document", "Get the text of a file.", "path"),
    define_tool("drive", "list_folder", "List the files in a folder.", "path"),
    define_tool("drive", "share_file", "Give a person access to a file.", "path", "person"),
    define_tool("drive", "rename_file", "Change the name of a file.", "path", "new_name"),
    define_tool("drive", "delete_file", "Delete a file.", "path"),
    define_tool("drive", "get_quota", "Get a user's used and free storage space.", "user"),
    define_tool("travel", "get_forecast", "Get the weather forecast for a city.", "city"),
    define_tool("travel", "search_flights", "Find flights.", "origin", "destination"),
    define_tool("travel", "book_hotel", "Reserve a hotel room.", "city", "date"),
    define_tool("travel", "get_exchange_rate", "Get a currency exchange rate.", "from", "to"),
    define_tool("travel", "get_local_time", "Get the current time in a city.", "city"),
    define_tool("travel", "order_taxi", "Order a taxi ride.", "destination"),
    define_tool("ops", "restart_service", "Restart a running service.", "service"),
    define_tool("ops", "get_logs", "Get the recent log lines of a service.", "service"),
    define_tool("ops", "deploy_release", "Deploy a version of a service.", "service", "version"),
    define_tool("ops", "roll_back", "Revert a service to its previous version.", "service"),
    define_tool("ops", "get_cpu_usage", "Get the CPU load of a host.", "host"),
    define_tool("ops", "page_engineer", "Alert the on-call engineer.", "message"),
]
