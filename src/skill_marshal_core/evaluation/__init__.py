"""Is a candidate better? Probes, criteria, selectors and the worker process. Nothing here writes the ledger."""
