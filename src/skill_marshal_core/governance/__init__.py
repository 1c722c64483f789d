"""May a change go live? The states of a proposal, the library's one writer, reviews and rollback."""
