"""Does an update work on the robots? Who they are and what they run, their episodes, trials and the monitor."""
