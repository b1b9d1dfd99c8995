"""Prints simulated figures as Markdown tables."""


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title: str, *columns: str) -> None:
    print(f"\n## {title} (simulated)\n")
    row(*columns)
    row(*["---"] * len(columns))
