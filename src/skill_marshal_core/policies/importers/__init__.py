"""Turns policies from other libraries into ECMs. Nothing in their files is run as code."""
