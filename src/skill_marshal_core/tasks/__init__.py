"""Tasks: their definition, named features, predicates, noise, rules and scripted experts."""
