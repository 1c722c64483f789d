"""Makes ECMs. It needs torch."""
