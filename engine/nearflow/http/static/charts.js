"use strict";
// Numbers as text, and three kinds of SVG chart. Nodes are built one by one, so no text is ever read as markup.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const fourDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 }).format;

function distanceText(value) {
  const size = Math.abs(value);
  return size >= 1e7 || (size > 0 && size < 1e-4) ? value.toExponential(2) : fourDigits(value);
}

function secondsText(seconds) {
  return seconds < 1 ? `${compact(seconds * 1000)} ms` : `${compact(seconds)} s`;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function label(x, y, text, anchor = "start", kind = "") {
  return shape("text", { x, y, "text-anchor": anchor, class: kind }, text);
}

// The least of 1, 2 or 5 times a power of ten that is not below `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((step) => step * power >= value) * power;
}

// Clears a chart and rules it from 0 to at least `most`. Returns its box, and functions from data to pixels.
function frame(svg, most, format) {
  const [left, top, right, bottom] = [0, 16, svg.clientWidth, svg.clientHeight - 18];
  const step = roundUp((most || 1) / 4);
  const ceiling = most ? Math.ceil(most / step) * step : 1;
  const rule = (y) => shape("line", { x1: left, x2: right, y1: y, y2: y, class: "rule" });
  svg.replaceChildren(rule(top), rule(bottom), label(left, top - 5, format(ceiling)));
  return {
    left, top, right, bottom,
    x: (share) => left + share * (right - left),
    y: (value) => bottom - (value / ceiling) * (bottom - top),
  };
}

// `points` are [time, value]; a null value breaks the line.
function drawHistory(svg, points, format) {
  const box = frame(svg, Math.max(0, ...points.map(([, value]) => value)), format);
  if (!points.length) return;
  const end = points.at(-1)[0];
  const span = Math.max(30, Math.ceil(end - points[0][0]));
  const runs = [[]];
  for (const [time, value] of points) {
    if (value === null) runs.push([]);
    else runs.at(-1).push([box.x(1 - (end - time) / span), box.y(value)]);
  }
  for (const run of runs.filter((each) => each.length)) {
    const path = `M${run[0]}L${run.join("L")}`;
    svg.append(
      shape("path", { d: `${path}V${box.bottom}H${run[0][0]}Z`, class: "area" }),
      shape("path", { d: path, class: "trace" }),
    );
  }
  const ago = span < 120 ? `${span} s ago` : `${compact(span / 60)} min ago`;
  svg.append(label(box.left, box.bottom + 15, ago), label(box.right, box.bottom + 15, "now", "end"));
}

function bars(box, counts, kind, describe) {
  const width = (box.right - box.left) / counts.length;
  const gap = Math.min(1.5, width / 4);
  return counts.map((count, number) => {
    const size = { x: box.x(number / counts.length), y: box.y(count), width: width - gap, height: box.bottom - box.y(count) };
    return shape("rect", { ...size, rx: gap, class: `bar ${kind}` }, shape("title", {}, describe(count, number)));
  });
}

function drawShards(svg, sizes) {
  const box = frame(svg, Math.max(0, ...sizes), compact);
  if (!sizes.length) return;
  svg.append(
    ...bars(box, sizes, "", (count, shard) => `Shard ${shard}: ${whole(count)} items`),
    label(box.left, box.bottom + 15, "shard 0"),
    label(box.right, box.bottom + 15, sizes.length - 1, "end"),
  );
}

function drawHistogram(svg, histogram) {
  if (!histogram) return svg.replaceChildren(label("50%", "50%", "No result with a neighbour yet", "middle"));
  const { edges, nearest, farthest, thresholds } = histogram;
  const box = frame(svg, Math.max(...nearest, ...farthest), compact);
  const [low, high] = [edges[0], edges.at(-1)];
  const x = (distance) => box.x((distance - low) / (high - low));
  const describe = (count, bin) => `${whole(count)} from ${distanceText(edges[bin])} to ${distanceText(edges[bin + 1])}`;
  svg.append(...bars(box, farthest, "farthest", describe), ...bars(box, nearest, "nearest", describe));
  const step = roundUp((high - low) / Math.max(3, box.right / 70));
  for (let tick = Math.ceil(low / step), drawn = 0; tick * step <= high && drawn < 50; tick++, drawn++) {
    svg.append(label(x(tick * step), box.bottom + 15, distanceText(tick * step || 0), "middle"));
  }
  thresholds.forEach(({ rule, label: text, distance }, number) => {
    const [at, kind] = [x(distance), `threshold ${rule}`];
    const [offset, anchor] = at > box.right * 0.75 ? [-6, "end"] : [6, "start"];
    svg.append(
      shape("line", { x1: at, x2: at, y1: box.top, y2: box.bottom, class: kind }),
      label(at + offset, box.top + 16 * (number + 1), `${text} ${distanceText(distance)}`, anchor, kind),
    );
  });
}
