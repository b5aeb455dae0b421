"""Runs a workload under faults, and checks the guarantees.  See docs/development.md."""
