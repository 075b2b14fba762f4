/** Two log-log panels. Every colour is a middle tone, so it reads on light and on dark pages. */
import { figure } from "./report.ts";

const [WIDTH, HEIGHT, TOP, BOTTOM] = [880, 380, 44, 288];
const [PANEL_WIDTH, LEFT, PLOT_WIDTH, INSET] = [440, 58, 316, 14];
const LABEL_HEIGHT = 14;
const INK = "#768390";
const STYLES = {
  edgeproxy: { colour: "#1f9d6b", dashes: "none" },
  "kube-proxy nftables": { colour: "#d9730d", dashes: "7 4" },
  "kube-proxy iptables-legacy": { colour: "#4c84e0", dashes: "2 4" },
};
const PANELS = [
  { field: "changeMs", title: "API write to packet, median (ms)" },
  { field: "steadyMib", title: "Steady memory (MiB)" },
];

function tag(name, attributes, content) {
  const pairs = Object.entries(attributes)
    .map(([key, value]) => ` ${key}="${typeof value === "number" ? +value.toFixed(1) : value}"`);
  return `<${name}${pairs.join("")}${content === undefined ? "/>" : `>${content}</${name}>`}`;
}

const label = (x, y, content, more) => tag("text", { x, y, ...more }, content);
const stroke = ({ colour, dashes }) => (
  { fill: "none", stroke: colour, "stroke-width": 2.5, "stroke-dasharray": dashes }
);

function logScale(low, high, from, to) {
  if (low === high) return () => (from + to) / 2;
  return (value) => from + (to - from) * Math.log(value / low) / Math.log(high / low);
}

/** Round values that enclose `values`: powers of ten, with 2 and 5 between if the span is short. */
function ticksAround(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const steps = high / low > 50 ? [1] : [1, 2, 5];
  const all = Array.from({ length: 12 }, (_, i) => steps.map((step) => step * 10 ** (i - 3)))
    .flat();
  return all.slice(
    all.findLastIndex((tick) => tick <= low),
    all.findIndex((tick) => tick > high) + 1,
  );
}

/** The last value of each line, moved apart where two would overlap. */
function endLabels(ends, x) {
  let floor = -Infinity;
  return ends.toSorted((a, b) => a.y - b.y).map(({ y, value, colour }) => {
    floor = Math.max(y, floor + LABEL_HEIGHT);
    return label(x, floor + 4, figure(value), { fill: colour, "font-weight": 600 });
  });
}

function panel({ field, title }, index, allRows) {
  const rows = allRows.filter((row) => row[field] > 0);
  if (rows.length === 0) return [];
  const left = index * PANEL_WIDTH + LEFT;
  const right = left + PLOT_WIDTH;
  const sizes = [...new Set(rows.map(({ services }) => services))];
  const ticks = ticksAround(rows.map((row) => row[field]));
  const x = logScale(sizes[0], sizes.at(-1), left + INSET, right - INSET);
  const y = logScale(ticks[0], ticks.at(-1), BOTTOM, TOP);
  const lines = [...Map.groupBy(rows, ({ proxy }) => proxy)].map(([proxy, own]) => ({
    style: STYLES[proxy],
    points: own.map((row) => ({ x: x(row.services), y: y(row[field]), value: row[field] })),
  }));
  const grid = { x1: left, x2: right, stroke: INK, "stroke-opacity": 0.3 };
  const centred = { "text-anchor": "middle" };
  return [
    label(left, 22, title, { "font-size": 15, "font-weight": 600 }),
    ...ticks.flatMap((tick) => [
      tag("line", { ...grid, y1: y(tick), y2: y(tick) }),
      label(left - 8, y(tick) + 4, figure(tick), { "text-anchor": "end" }),
    ]),
    ...sizes.map((size) => label(x(size), BOTTOM + 20, size.toLocaleString("en-US"), centred)),
    label((left + right) / 2, BOTTOM + 42, "Services (both axes are logarithmic)", centred),
    ...lines.flatMap(({ style, points }) => [
      tag("polyline", {
        points: points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" "),
        ...stroke(style),
      }),
      ...points.map(({ x, y }) => tag("circle", { cx: x, cy: y, r: 4, fill: style.colour })),
    ]),
    ...endLabels(lines.map(({ style, points }) => ({ ...points.at(-1), ...style })), right + 4),
  ];
}

function legend(rows) {
  const y = HEIGHT - 16;
  return [...new Set(rows.map(({ proxy }) => proxy))].flatMap((proxy, i) => {
    const x = 150 + i * 200;
    return [
      tag("line", { x1: x, x2: x + 30, y1: y, y2: y, ...stroke(STYLES[proxy]) }),
      label(x + 38, y + 4, proxy, { fill: STYLES[proxy].colour, "font-weight": 600 }),
    ];
  });
}

export function chart(rows) {
  const parts = [
    tag("title", {}, "Change latency and memory against the number of Services; lower is better"),
    ...PANELS.flatMap((each, index) => panel(each, index, rows)),
    ...legend(rows),
  ];
  return tag("svg", {
    xmlns: "http://www.w3.org/2000/svg",
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    width: WIDTH,
    height: HEIGHT,
    role: "img",
    fill: INK,
    "font-family": "system-ui, Helvetica, Arial, sans-serif",
    "font-size": 13,
  }, `\n${parts.join("\n")}\n`) + "\n";
}
