"""Runs other projects' test suites, unchanged, under `anytile run`."""
