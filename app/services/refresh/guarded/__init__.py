"""Takes a version through its steps, and rolls it back if it is worse than stable.

`plans` checks the request, and `watch` chooses when to look. `readings` gathers the figures, `verdict` judges
them with the help of `intervals`, and `service` applies the result.
"""
