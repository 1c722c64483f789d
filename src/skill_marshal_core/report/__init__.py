"""Evidence for people: the pages of a verdict and of a study, and a film of one seed."""
