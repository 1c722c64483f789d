"""Evidence for people: a page that explains a verdict, and a film of one seed."""
