"""Tables whose every row is a time of Veilflow's, beside one other time."""

from collections.abc import Callable, Mapping
from statistics import median

from .report import Report, progress


def new_report(subject: str, runs: int) -> Report:
    return Report(
        f"{subject}. Whole-process seconds, median of {runs} runs.",
        ["Case", "Veilflow", "Beside", "Its time", "Ratio", "Goal"],
    )


def medians(runs: int, turns: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Each contestant's seconds. All take a turn in every lap, so a machine that slows down slows them all."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    for lap in range(1, runs + 1):
        for name, turn in turns.items():
            times[name].append(turn())
            progress(f"lap {lap} of {runs}: {name}: {times[name][-1]:.2f} s")
    return {name: median(laps) for name, laps in times.items()}


def add(report: Report, case: str, ours: float, peer: str, theirs: float, most: float, faults: list[str]) -> None:
    cells = [case, f"{ours:.2f}", peer, f"{theirs:.2f}", f"{ours / theirs:.2f}", f"at most {most}"]
    report.add(cells, goal_met=ours / theirs <= most, faults=faults)


def add_alone(report: Report, case: str, figure: float, limit: float, unit: str, faults: list[str]) -> None:
    """A row whose goal is a fixed limit."""
    cells = [case, f"{figure:.{2 if figure < 100 else 0}f} {unit}", "", "", "", f"under {limit} {unit}"]
    report.add(cells, goal_met=figure < limit, faults=faults)
