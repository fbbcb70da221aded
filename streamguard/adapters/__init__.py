"""Thin ways into the gate: HTTP and SDK clients, iterables, functions and agent frameworks."""
