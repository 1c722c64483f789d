"""Policies that a server runs, over openpi's WebSocket protocol. See `docs/servers.md`."""
