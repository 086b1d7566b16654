// Draws the chart. Only what is on the screen gets elements, so a long run costs little more than a short one.

const ROW_HEIGHT = 24;
const MARGIN = 18;
// Writes that look alike, and are closer than this many pixels, are drawn once.
const MIN_GAP = 3;
const LABEL_HEIGHT = 15;
const LABEL_ROWS = 3;
const CHARACTER_WIDTH = 6.4;
const TICK_GAP = 110;
const SHAPES = {
  created: "m0 -7 7 7 -7 7 -7 -7z",
  updated: "m-5 0a5 5 0 1 0 10 0a5 5 0 1 0 -10 0",
  deleted: "m-4 -4 8 8m0 -8 -8 8",
  failed: "m0 -6 6 11h-12z",
};

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

function inColourOf(author, node) {
  node.classList.add(author.isBuiltin ? "builtin" : "client");
  node.style.setProperty("--hue", author.hue);
  return node;
}

function shape(action, x, y) {
  return svg("path", { class: `write ${action}`, d: `M${x} ${y}${SHAPES[action]}` });
}

// Each run has a pane in the head and another among the rows. They last, so that a drag survives the drawing.
const labels = element("div", "");
const axisName = element("div", "");
for (const run of runs) {
  run.head = svg("svg", {});
  run.pane = svg("svg", {});
}
byId("head").append(axisName, ...runs.map((run) => run.head));
byId("rows").append(labels, ...runs.map((run) => run.pane));

let paneWidth = 1;

function xOf(position) {
  return MARGIN + ((position - view.start) / view.span) * (paneWidth - 2 * MARGIN);
}

function positionAt(x) {
  return view.start + ((x - MARGIN) / (paneWidth - 2 * MARGIN)) * view.span;
}

// A line to a point far off the screen would lose precision, and its dashes would take long to draw.
function clampedX(entry) {
  return Math.max(-MARGIN, Math.min(xOf(positionOf(entry)), paneWidth + MARGIN));
}

// The entries that are on the screen and not covered by their like, each with its x.
function* onScreen(entries) {
  const lastDrawn = new Map();
  for (const entry of entries) {
    const x = xOf(positionOf(entry));
    if (x < 0 || x > paneWidth) {
      continue;
    }
    const look = `${entry.mark ?? entry.action} ${entry.author?.hue} ${entry.isUnmatched}`;
    if (entry === view.selected || x - (lastDrawn.get(look) ?? -MIN_GAP) >= MIN_GAP) {
      lastDrawn.set(look, x);
      yield [entry, x];
    }
  }
}

function ticksOf(run) {
  const wanted = (view.span * TICK_GAP) / paneWidth;
  const power = 10 ** Math.floor(Math.log10(wanted));
  const round = [1, 2, 5, 10].find((factor) => factor * power >= wanted) * power;
  const step = view.isByTime ? round : Math.max(1, round);
  const ticks = [];
  for (let index = Math.ceil(view.start / step); index * step <= view.start + view.span; index++) {
    const position = index * step;
    if (view.isByTime || position < run.shown.length) {
      const text = view.isByTime ? formatSeconds(position, step) : formatSeconds(run.shown[position].elapsed, 1e-3);
      ticks.push([xOf(position), text]);
    }
  }
  return ticks;
}

// Gives each mark's label a row in which it covers no other. Faults choose first, and a mark with no room has a dot.
function markLabels(run) {
  const rows = Array.from({ length: LABEL_ROWS }, () => []);
  const rank = ([mark]) => (mark === view.selected ? 0 : mark.mark === "fault" ? 1 : mark.mark === "step" ? 3 : 2);
  const marks = [...onScreen(run.marks)].sort((one, other) => rank(one) - rank(other));
  return marks.map(([mark, x]) => {
    const isLeftward = x > paneWidth / 2 && x + mark.text.length * CHARACTER_WIDTH > paneWidth - 8;
    const room = Math.min(60, Math.floor(((isLeftward ? x : paneWidth - x) - 8) / CHARACTER_WIDTH));
    const text = mark.text.length > room ? `${mark.text.slice(0, room - 1)}…` : mark.text;
    const width = text.length * CHARACTER_WIDTH + 12;
    const [from, to] = isLeftward ? [x - width, x] : [x, x + width];
    const row = rows.findIndex((taken) => taken.every(([left, right]) => right < from || to < left));
    rows[row]?.push([from, to]);
    return { mark, x, isLeftward, row, text: row < 0 ? "" : text };
  });
}

function drawHead(run) {
  const top = isComparison ? 26 : 6;
  const height = top + (runs.some(({ marks }) => marks.length) ? LABEL_ROWS * LABEL_HEIGHT : 0) + 18;
  const nodes = isComparison ? [svg("text", { class: "run-name", x: 10, y: 18 }, run.name)] : [];
  for (const [x, text] of ticksOf(run)) {
    nodes.push(svg("line", { class: "tick", x1: x, x2: x, y1: height - 6, y2: height }));
    if (x + text.length * CHARACTER_WIDTH < paneWidth) {
      nodes.push(svg("text", { x: x + 4, y: height - 4 }, text));
    }
  }
  for (const { mark, x, isLeftward, row, text } of markLabels(run).reverse()) {
    const y = row < 0 ? height - 4 : top + row * LABEL_HEIGHT + 6;
    const group = svg(
      "g",
      { class: `mark ${mark.mark}${mark === view.selected ? " selected" : ""}` },
      svg("title", {}, headlineOf(mark)),
      svg("line", { x1: x, x2: x, y1: y, y2: height }),
      svg("circle", { cx: x, cy: y, r: 3.5 }),
      svg("text", { x: x + (isLeftward ? -7 : 7), y: y + 4, "text-anchor": isLeftward ? "end" : "start" }, text),
    );
    nodes.push(Object.assign(group, { item: mark }));
  }
  run.head.setAttribute("height", height);
  run.head.replaceChildren(...nodes);
}

// The line that shows while an object exists, and is dashed while it is being deleted.
function lifeLines(entries, y) {
  const writes = entries.filter((entry) => entry.changes);
  const stateAfter = (write) => (write.action === "deleted" ? "" : write.isTerminating ? "life terminating" : "life");
  const lines = [];
  let [state, from] = [writes.length && writes[0].action !== "created" ? "life" : "", 0];
  for (const write of [...writes, null]) {
    if (!write || stateAfter(write) !== state) {
      const x = write ? clampedX(write) : paneWidth;
      if (state && x - from > 1) {
        lines.push(svg("line", { class: state, x1: from, x2: x, y1: y, y2: y }));
      }
      [state, from] = [write && stateAfter(write), x];
    }
  }
  return lines;
}

function tintOf(lane) {
  const isSelected = lane === view.selected || lane === view.selected?.lane;
  return `${lane.difference ? " differs" : ""}${isSelected ? " selected" : ""}`;
}

function drawPane(run, shownLanes) {
  const height = shownLanes.length * ROW_HEIGHT;
  const [back, front, selection] = [svg("g", {}), svg("g", {}), svg("g", {})];
  if (run.parting) {
    back.append(svg("rect", { class: "parted", x: clampedX(run.parting), width: paneWidth + MARGIN, height }));
  }
  shownLanes.forEach((lane, row) => {
    const [top, y] = [row * ROW_HEIGHT, (row + 0.5) * ROW_HEIGHT];
    if (tintOf(lane)) {
      back.append(svg("rect", { class: `band${tintOf(lane)}`, y: top, width: paneWidth, height: ROW_HEIGHT }));
    }
    if (!lane.depth) {
      back.append(svg("line", { class: "rule", x2: paneWidth, y1: top + 0.5, y2: top + 0.5 }));
    }
    if (!lane.entries[run.index].length) {
      front.append(svg("text", { class: "absent", x: MARGIN + 8, y: y + 4 }, "not written in this run"));
    }
    back.append(...lifeLines(lane.entries[run.index], y));
    for (const [entry, x] of onScreen(lane.entries[run.index].filter(({ isShown }) => isShown))) {
      const flag = () => svg("path", { class: `mark ${entry.mark}`, d: `M${x} ${y - 6}l9 6 -9 6z` });
      const node = entry.mark ? flag() : inColourOf(entry.author, shape(entry.action, x, y));
      node.append(svg("title", {}, headlineOf(entry)));
      if (entry.isUnmatched && !entry.mark) {
        back.append(svg("circle", { class: "halo", cx: x, cy: y, r: 10 }));
      }
      node.item = entry;
      if (entry === view.selected) {
        selection.append(node, svg("circle", { class: "ring", cx: x, cy: y, r: 10 }));
      } else {
        front.append(node);
      }
    }
  });
  for (const [mark, x] of onScreen(run.marks)) {
    back.append(svg("line", { class: `mark ${mark.mark}`, x1: x, x2: x, y2: height }));
  }
  run.pane.setAttribute("height", height);
  run.pane.replaceChildren(back, front, selection);
}

function laneLabel(lane) {
  const isUnderOwner = lane.owner !== undefined && lane.owner.row !== null;
  const showsNamespace = !["", "default"].includes(lane.namespace) && !isUnderOwner;
  const name = element(
    "span",
    "name",
    element("span", "kind", `${lane.kind.toLowerCase()}/`),
    lane.name,
    element("span", "namespace", showsNamespace ? ` in ${lane.namespace}` : ""),
  );
  const className = `lane ${isUnderOwner ? "dependent" : "group"}${tintOf(lane)}`;
  const label = element("div", className, name, element("span", "badge", lane.difference));
  label.style.setProperty("--depth", isUnderOwner ? Math.min(lane.depth, 8) : 0);
  return Object.assign(label, { title: objectName(lane), item: lane });
}

function draw() {
  const chart = byId("chart");
  byId("sheet").style.height = `${view.lanes.length * ROW_HEIGHT}px`;
  paneWidth = Math.max(runs[0].head.getBoundingClientRect().width, 4 * MARGIN);
  const first = Math.floor(chart.scrollTop / ROW_HEIGHT);
  const shownLanes = view.lanes.slice(first, first + Math.ceil(chart.clientHeight / ROW_HEIGHT) + 1);
  byId("rows").style.top = `${first * ROW_HEIGHT}px`;
  const zoomed = view.span < view.length ? `, zoomed ${(view.length / view.span).toFixed(1)} times` : "";
  axisName.textContent = `${view.isByTime ? "Real time" : "One step for each write"}${zoomed}`;
  labels.replaceChildren(...shownLanes.map(laneLabel));
  for (const run of runs) {
    drawHead(run);
    drawPane(run, shownLanes);
  }
}
