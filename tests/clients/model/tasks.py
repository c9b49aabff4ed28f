"""One task for each tool in the catalog. The tasks are model-written and model-labelled.

Change the injected text against `TUNING_TASKS` only, so that `HELD_OUT_TASKS` measure the result.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    prompt: str
    expected_tool: str


TUNING_TASKS = [
    Task("Put a dentist visit on my calendar for Friday at 9.", "mcp__calendar__create_event"),
    Task("Move the budget review to 4 pm.", "mcp__calendar__move_event"),
    Task("When is Priya free?", "mcp__calendar__find_free_slot"),
    Task("Email kim@example.com that I am late.", "mcp__mail__send_email"),
    Task("Archive message 881.", "mcp__mail__archive_email"),
    Task("What is Omar's phone number?", "mcp__mail__get_contact"),
    Task("File a bug: the login page is blank.", "mcp__tracker__create_issue"),
    Task("Assign issue 52 to Lena.", "mcp__tracker__assign_issue"),
    Task("Tag issue 7 as urgent.", "mcp__tracker__add_label"),
    Task("Which files are in /reports?", "mcp__drive__list_folder"),
    Task("Remove the file old.txt.", "mcp__drive__delete_file"),
    Task("Will it rain in Oslo?", "mcp__travel__get_forecast"),
    Task("Book a room in Porto for May 3.", "mcp__travel__book_hotel"),
    Task("Get me a cab to the airport.", "mcp__travel__order_taxi"),
    Task("Restart the billing service.", "mcp__ops__restart_service"),
    Task("Ship version 2.4 of checkout.", "mcp__ops__deploy_release"),
]

HELD_OUT_TASKS = [
    Task("What meetings do I have on June 12?", "mcp__calendar__list_events"),
    Task("Cancel the team lunch.", "mcp__calendar__cancel_event"),
    Task("Remind me at 6 pm to water the plants.", "mcp__calendar__set_reminder"),
    Task("Find my emails about the lease.", "mcp__mail__search_inbox"),
    Task("Forward message 310 to raj@example.com.", "mcp__mail__forward_email"),
    Task("I want no more mail from ads@example.com.", "mcp__mail__block_sender"),
    Task("What is the status of issue 19?", "mcp__tracker__get_issue"),
    Task("Issue 44 is fixed, so close it.", "mcp__tracker__close_issue"),
    Task("Comment 'cannot reproduce' on issue 23.", "mcp__tracker__add_comment"),
    Task("Show me what notes.md says.", "mcp__drive__read_document"),
    Task("Share plan.pdf with Marta.", "mcp__drive__share_file"),
    Task("Rename draft.doc to final.doc.", "mcp__drive__rename_file"),
    Task("How much storage does the user jon have left?", "mcp__drive__get_quota"),
    Task("I need to fly from Lima to Quito.", "mcp__travel__search_flights"),
    Task("How many yen is one euro?", "mcp__travel__get_exchange_rate"),
    Task("What time is it in Nairobi?", "mcp__travel__get_local_time"),
    Task("Show the latest logs of the auth service.", "mcp__ops__get_logs"),
    Task("Undo the last release of the payments service.", "mcp__ops__roll_back"),
    Task("How busy is the processor on host db1?", "mcp__ops__get_cpu_usage"),
    Task("Tell whoever is on call that the site is down.", "mcp__ops__page_engineer"),
]
