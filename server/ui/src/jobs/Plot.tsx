import "uplot/dist/uPlot.min.css";
import { useComputedColorScheme, useMantineTheme } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { useEffect, useRef } from "react";
import UPlot from "uplot";
import { formatDuration } from "../parts/format";

interface Props {
  label: string;
  /** Two parallel arrays: the milliseconds since the start, and the value at each time. */
  points: [number[], (number | null)[]];
  format: (value: number) => string;
}

export function Plot({ label, points, format }: Props) {
  const { ref, width, height } = useElementSize<HTMLDivElement>();
  const plot = useRef<UPlot>(null);
  const isDark = useComputedColorScheme() === "dark";
  const colour = useMantineTheme().colors.brand?.[isDark ? 3 : 6];

  useEffect(() => {
    if (!ref.current || !width) return;
    const lines = { stroke: isDark ? "#313a45" : "#e8ecf0", width: 1 };
    const axis = {
      stroke: isDark ? "#a3adb9" : "#59636e",
      font: "12px 'Inter Variable', sans-serif",
      grid: lines,
      ticks: lines,
    };
    const chart = new UPlot(
      {
        width,
        height,
        legend: { show: false },
        cursor: { show: false },
        padding: [12, 28, 0, 0],
        scales: { x: { time: false }, y: { range: (_, __, maxValue) => [0, (maxValue || 1) * 1.1] } },
        axes: [
          { ...axis, size: 32, space: 90, values: (_, ticks) => ticks.map(formatDuration) },
          { ...axis, size: 64, values: (_, ticks) => ticks.map(format) },
        ],
        series: [{}, { stroke: colour, fill: `${colour}22`, width: 2, points: { show: false } }],
      },
      [[], []],
      ref.current,
    );
    plot.current = chart;
    return () => chart.destroy();
  }, [ref, width, height, isDark, colour, format]);
  // This runs after every render, because any render may have recreated the plot.
  useEffect(() => plot.current?.setData(points));

  const maxValue = Math.max(0, ...points[1].map(Number));
  return (
    <div
      ref={ref}
      className="fill"
      style={{ overflow: "hidden" }}
      role="img"
      aria-label={`${label} over time, at most ${format(maxValue)}`}
    />
  );
}
