"""The fault run: `python -m tests.chaos [--short]`. docs/operations.md says what it shows."""
