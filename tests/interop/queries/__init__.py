"""Runs random queries in DuckDB, clean and under faults, and compares each with plain SQL."""
