"""ECMs: the file format, the contract and the batched policy."""
