"""What a skill file is: the ECM format and its contract."""
