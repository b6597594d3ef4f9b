"""Draws the race as bars."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import pyplot  # type: ignore[import-not-found,unused-ignore]

OURS, MASKED, UNMASKED = "#1f6feb", "#6e7781", "#c4cad1"


def draw(seconds_by_case: Mapping[str, Mapping[str, float]], ours: str, file: Path) -> None:
    """Each case has a scale of its own, and its fastest tool first."""
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 9})
    bars = [len(seconds_by_tool) for seconds_by_tool in seconds_by_case.values()]
    figure, axes = pyplot.subplots(
        len(bars), squeeze=False, figsize=(7, sum(bars) * 0.22 + len(bars) * 0.4), height_ratios=bars, layout="tight"
    )
    for panel, (case, seconds) in zip(axes.flat, seconds_by_case.items(), strict=True):
        tools = sorted(seconds, key=lambda tool: -seconds[tool])
        colours = [OURS if tool == ours else UNMASKED if "no masks" in tool else MASKED for tool in tools]
        panel.bar_label(panel.barh(tools, [seconds[tool] for tool in tools], color=colours), fmt="%.1f s", padding=3)
        title = " to ".join(case.split("-")).replace("parquet", "Parquet").replace("postgres", "PostgreSQL")
        panel.set_title(title, loc="left", fontweight="bold", fontsize=10)
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
