"""The table, in Markdown, with the columns that `cargo bench` prints."""

from collections.abc import Iterable

from measure import Case, Comparison, Spread

COLUMNS = {"Case": 44, "Unit": 16, "Ours": 17, "Baseline": 23, "Its figure": 17, "Ours / baseline": 17}


def header(rounds: int, quick: bool) -> str:
    caption = f"Medians of {rounds} interleaved rounds, with quartiles. ↑: more is better. ↓: less is better."
    if quick:
        caption = "A quick run: every result is checked, but the figures mean nothing."
    return f"{caption}\n\n{line(COLUMNS)}\n{line('-' * width for width in COLUMNS.values())}"


def row(case: Case, comparison: Comparison) -> str:
    ours, theirs, ratio = map(figure, comparison)
    return line(
        [case.name, f"{'↓' if case.is_time else '↑'} {case.unit}", ours, case.baseline, theirs, ratio]
    )


def figure(spread: Spread) -> str:
    decimals = sum(spread.median < bound for bound in (10, 100))
    low, median, high = (f"{value:.{decimals}f}" for value in spread)
    return f"{median} ({low}-{high})"


def line(cells: Iterable[str]) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    return f"| {' | '.join(padded)} |"
