"""The CPU engine: MuJoCo's C library, with robosuite's controller compiled by Numba."""
