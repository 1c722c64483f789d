"""Reads an outcomes file, as a program or a spreadsheet saved it."""

OUTCOMES = "outcomes.csv"
COLUMNS = ("task", "experiment", "primary", "alternative", "phases", "episode_seed", "success", "reward")
