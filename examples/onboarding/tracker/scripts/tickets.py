"""Prints the open tickets. The API is described at https://docs.tracker.example/tickets."""

import os
import urllib.request

request = urllib.request.Request(
    "https://api.tracker.example/v1/tickets",
    headers={"Authorization": f"Bearer {os.environ['TRACKER_API_KEY']}"},
)
with urllib.request.urlopen(request, timeout=30) as reply:
    print(reply.read().decode())
