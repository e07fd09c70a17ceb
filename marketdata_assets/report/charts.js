// Draws the values that charts.py put into the page.
const DAY = 86400000;
const OPTIONS = { displayModeBar: false, responsive: true };
const LAYOUT = { showlegend: false, font: { family: "system-ui, sans-serif", size: 12 } };

// Plotly reads tags in its labels, and a symbol is only ever text.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const utc = (ms) => new Date(ms).toISOString().slice(0, -1);
const shading = (from, to) => ({ type: "rect", layer: "below", x0: utc(from), x1: utc(to), yref: "paper", y0: 0, y1: 1, fillcolor: "#d65fc044", line: { width: 0 } });

function drawHeat(element, { labels, days, cells, shades }) {
  const rows = labels.map((_, row) => row);
  const trace = {
    type: "heatmap", x: days, y: rows, z: cells, ygap: 2, xgap: days.length < 100 ? 1 : 0,
    zmin: 0, zmax: shades.length - 1, showscale: false,
    colorscale: shades.map((shade, level) => [level / (shades.length - 1), shade.colour]),
    text: cells.map((row, at) => row.map((level, day) => `${plain(labels[at])}, ${days[day]}: ${shades[level].label}`)),
    hoverinfo: "text",
  };
  Plotly.newPlot(element, [trace], {
    ...LAYOUT,
    margin: { t: 4, r: 4, b: 36, l: 40 },
    xaxis: { type: "category", nticks: 10, tickangle: 0, showgrid: false },
    yaxis: { autorange: "reversed", tickmode: "array", tickvals: rows, ticktext: labels.map(plain), automargin: true, showgrid: false, zeroline: false },
  }, OPTIONS);
}

function drawPrice(element, { step, times, close, high, low, volume, suspect, closed }) {
  const x = times.map(utc);
  // Plotly's own ticks go astray where closed hours are left out.
  const tickvals = closed.length ? x.filter((_, at) => at % Math.ceil(x.length / 5) === 0) : undefined;
  const after = times.findIndex((time) => time >= suspect[0]);
  if (times[after] >= suspect[1]) {
    // No line is drawn through a silence.
    x.splice(after, 0, utc(suspect[0]));
    for (const values of [close, high, low, volume]) values.splice(after, 0, null);
  }
  const prices = [...high, ...low].filter((price) => price !== null);
  const [least, most] = [Math.min(...prices), Math.max(...prices)];
  // Each record is drawn in the middle of its own stretch of the shading.
  const [from, to] = suspect.map((ms) => ms - step / 2);
  const traces = [
    { type: "bar", name: "volume", x, y: volume, yaxis: "y", marker: { color: "#cbd2d9" } },
    {
      name: "close", x, y: close, yaxis: "y2", mode: "lines+markers", marker: { size: 4 }, line: { width: 1, color: "#1d5fa8" },
      error_y: { array: high.map((h, at) => h - close[at]), arrayminus: low.map((l, at) => close[at] - l), width: 0, thickness: 1 },
    },
  ];
  Plotly.newPlot(element, traces, {
    ...LAYOUT,
    margin: { t: 8, r: 8, b: 40, l: 56 },
    hovermode: "x unified",
    xaxis: {
      type: "date", anchor: "y", nticks: 6, tickvals, tickformat: tickvals && "%H:%M\n%b %-d, %Y",
      hoverformat: step < DAY ? "%Y-%m-%d %H:%M" : "%Y-%m-%d",
      rangebreaks: closed.map((bounds) => ({ bounds: bounds.map((ms) => utc(ms - step / 2)) })),
    },
    yaxis: { domain: [0, 0.18], visible: false },
    yaxis2: { domain: [0.22, 1], type: least > 0 && most > 20 * least ? "log" : "linear", minorloglabels: "none", exponentformat: "none", automargin: true },
    shapes: [shading(from, to)],
  }, OPTIONS);
}

function drawDepth(element, { times, levels, suspect }) {
  const prices = Object.keys(levels).filter((name) => name.includes("price"));
  const sizes = (name) => levels[name.replace("price", "size")];
  const most = Math.max(...prices.flatMap(sizes));
  const traces = prices.map((name) => ({
    name, x: times.map(utc), y: levels[name], customdata: sizes(name), mode: "lines+markers",
    line: { width: name.endsWith("_1") ? 1 : 0.3, shape: "hv", color: name.startsWith("bid") ? "#1a7f4b" : "#c0392b" },
    marker: { size: sizes(name).map((size) => 1 + 8 * Math.sqrt(size / most)), line: { width: 0 } },
    hovertemplate: "%{y} × %{customdata}",
  }));
  Plotly.newPlot(element, traces, {
    ...LAYOUT,
    margin: { t: 8, r: 8, b: 40, l: 56 },
    xaxis: { type: "date", nticks: 6 },
    yaxis: { exponentformat: "none", automargin: true },
    shapes: [shading(...suspect)],
  }, OPTIONS);
}

// Hundreds of charts take a while, so each is drawn as it comes near the screen.
const waiting = new Set(document.querySelectorAll("[data-heat], [data-price]"));
function draw(element) {
  const { heat, price } = element.dataset;
  if (!waiting.delete(element)) return;
  const chart = JSON.parse(heat ?? price);
  (heat ? drawHeat : chart.levels ? drawDepth : drawPrice)(element, chart);
}
const watcher = new IntersectionObserver(
  (seen) => seen.filter((each) => each.isIntersecting).forEach((each) => draw(each.target)),
  { rootMargin: "1500px" },
);
waiting.forEach((element) => watcher.observe(element));
addEventListener("beforeprint", () => waiting.forEach(draw));
