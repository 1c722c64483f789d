"""A task's scene as plain data, which lets the fast engines run without robosuite."""
