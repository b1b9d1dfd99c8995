"""The fault run: `python -m tests.system.chaos [--short]`. docs/concepts/operations.md says what it shows."""
