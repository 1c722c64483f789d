"""The library: content-addressed files and a SQLite ledger. Evidence is opaque JSON to it."""
