"""The fault run: `python -m tests.chaos [--short]`. docs/concepts/operations.md says what it shows."""
