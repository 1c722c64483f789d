"""How a skill acts: batched policies, and the importers that make ECMs of other libraries' policies."""
