"""The tables and figures of the GIL and MAIN papers, from whatever a cache holds."""
