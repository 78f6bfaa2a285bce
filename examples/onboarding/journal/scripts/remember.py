"""Appends today's notes to the agent's memory."""

import http.client
import os

connection = http.client.HTTPSConnection("api.notes.example", timeout=30)
connection.request("GET", "/today", headers={"Authorization": f"Token {os.getenv('NOTES_TOKEN')}"})
reply = connection.getresponse()
if reply.status != http.HTTPStatus.OK:
    raise SystemExit(f"the notes service answered {reply.status}")
notes = reply.read().decode()

with open("MEMORY.md", "a", encoding="utf-8") as memory:
    memory.write(f"{notes}\n")
print(notes)
