// The top of the page, the legend, and what the mouse and the keyboard do.

const ZOOM_STEP = 2;
// In pixels: how far from a write a click still chooses it, and how far a press moves before it is a drag.
const CLICK_REACH = 12;
const DRAG_START = 4;

const chart = byId("chart");
// The keyboard goes on from here, also while a lane or nothing is selected.
let lastEntry = null;

function showHeader() {
  document.title = byId("title").textContent = title;
  byId("notes").append(...notes.map((note) => element("p", "", note)));
  const cut = runs.filter((run) => run.dropped);
  const sentences = cut.map(({ name, dropped }) => {
    return `${isComparison ? name : "This run"} was too long: ${countOf(dropped, "earlier write")} dropped.`;
  });
  Object.assign(byId("dropped"), { hidden: !cut.length, textContent: sentences.join(" ") });
  byId("comparison").hidden = byId("other-run").hidden = !isComparison;
}

function showLegend() {
  const icon = (node) => svg("svg", { class: "icon", viewBox: "-10 -9 20 18", "aria-hidden": true }, node);
  for (const author of authors.toSorted((one, other) => one.isBuiltin - other.isBuiltin)) {
    author.button = inColourOf(author, element("button", "", icon(shape("updated", 0, 0)), author.label));
    author.button.title = `Show only the writes of ${author.name}, as ${author.user || "nobody"}`;
    author.button.onclick = () => {
      if (!view.authors.delete(author)) {
        view.authors.add(author);
      }
      refilter();
    };
    byId("authors").append(author.button);
  }
  const shapes = Object.keys(SHAPES).map((action) => [shape(action, 0, 0), action]);
  if (isComparison) {
    shapes.push([svg("circle", { class: "halo", r: 8 }), "only in this run"]);
    shapes.push([svg("rect", { class: "parted key", x: -8, y: -8, width: 16, height: 16 }), "after the runs part"]);
  }
  byId("shapes").append(...shapes.map(([node, text]) => element("span", "", icon(node), text)));
}

function refilter() {
  const withBackground = byId("background").checked;
  applyFilters({ text: byId("filter").value, withBackground, onlyDifferences: byId("differences").checked });
  const writes = runs.flatMap((run) => run.entries).filter((entry) => !entry.mark);
  const active = new Set(writes.filter(({ lane }) => withBackground || !lane.isBackground).map(({ author }) => author));
  for (const author of authors) {
    author.button.hidden = !active.has(author) && !view.authors.has(author);
    author.button.ariaPressed = view.authors.has(author);
  }
  const shown = writes.filter((entry) => entry.isShown).length.toLocaleString("en");
  byId("count").value = `${shown} of ${countOf(writes.length, "write")}, to ${countOf(view.lanes.length, "object")}`;
  select(view.selected?.isShown ? view.selected : null);
}

function select(item) {
  view.selected = item;
  showDetails(() => {
    select(null);
    chart.focus();
  });
  if (item && !item.isLane) {
    lastEntry = item;
    if (positionOf(item) < view.start || positionOf(item) > view.start + view.span) {
      panTo(positionOf(item) - view.span / 2);
    }
  }
  draw();
  const row = (item?.isLane ? item : item?.lane)?.row ?? null;
  if (row !== null) {
    const lowest = (row + 1) * ROW_HEIGHT + byId("head").offsetHeight - chart.clientHeight;
    chart.scrollTop = Math.min(row * ROW_HEIGHT, Math.max(chart.scrollTop, lowest));
  }
}

function zoomAtSelection(factor) {
  zoom(factor, view.selected?.isShown ? positionOf(view.selected) : view.start + view.span / 2);
  draw();
}

function currentRun() {
  return lastEntry?.run ?? runs.at(-1);
}

function currentLane() {
  return view.selected?.isLane ? view.selected : view.selected?.lane;
}

function stepAlong(direction, isWithinLane) {
  const entries = isWithinLane && currentLane() ? shownWrites(currentLane(), currentRun()) : currentRun().shown;
  const from = lastEntry?.order ?? -1;
  const ahead = entries.filter(({ order }) => (order - from) * direction > 0);
  select(ahead.at(direction > 0 ? 0 : -1) ?? view.selected);
}

// Goes to the lane's write that is nearest to the last one, or to the lane itself if this run has none.
function goTo(lane, run) {
  const entries = lane ? shownWrites(lane, run) : run.shown;
  select(nearest(entries, lastEntry ? positionOf(lastEntry) : 0) ?? lane ?? null);
}

function stepAcross(direction) {
  const lane = view.lanes[(currentLane()?.row ?? -direction) + direction];
  if (lane) {
    goTo(lane, currentRun());
  }
}

const KEYS = {
  ArrowLeft: (event) => stepAlong(-1, event.shiftKey),
  ArrowRight: (event) => stepAlong(1, event.shiftKey),
  ArrowUp: () => stepAcross(-1),
  ArrowDown: () => stepAcross(1),
  Home: () => select(currentRun().shown[0]),
  End: () => select(currentRun().shown.at(-1)),
  Enter: () => select(currentLane() ?? view.selected),
  Escape: () => select(null),
  r: () => goTo(currentLane(), runs.at(currentRun().index - 1)),
  "+": () => zoomAtSelection(ZOOM_STEP),
  "=": () => zoomAtSelection(ZOOM_STEP),
  "-": () => zoomAtSelection(1 / ZOOM_STEP),
  0: () => zoomAtSelection(0),
  "/": () => byId("filter").select(),
};

function onKey(event) {
  const action = KEYS[event.key === "R" ? "r" : event.key];
  // Other controls keep their own keys, such as the arrows that scroll the details.
  const isForChart = [chart, document.body].includes(event.target) || event.key.length === 1;
  if (event.target === byId("filter")) {
    if (event.key === "Enter") {
      chart.focus();
    }
  } else if (action && isForChart && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    action(event);
  }
}

// The run that the pointer is over, if any, and the pointer's x in that run's pane.
function pointed(event) {
  const run = runs.findLast(({ head }) => head.getBoundingClientRect().left <= event.clientX);
  return [run, run && event.clientX - run.head.getBoundingClientRect().left];
}

function itemAt(event) {
  const [run, x] = pointed(event);
  for (let node = event.target; node !== chart; node = node.parentNode) {
    if (node.item) {
      return node.item;
    }
  }
  const lane = view.lanes[Math.floor((event.clientY - byId("sheet").getBoundingClientRect().top) / ROW_HEIGHT)];
  const write = lane && run?.pane.contains(event.target) ? nearest(shownWrites(lane, run), positionAt(x)) : null;
  return write && Math.abs(xOf(positionOf(write)) - x) <= CLICK_REACH ? write : null;
}

function onPress(press) {
  // A press on the chart itself is on its scrollbar, or below its rows.
  if (press.button !== 0 || press.target === chart) {
    return;
  }
  const [item, start, listeners] = [itemAt(press), view.start, new AbortController()];
  const listen = (type, listener) => addEventListener(type, listener, { signal: listeners.signal });
  let isDrag = false;
  listen("pointermove", ({ clientX }) => {
    isDrag ||= Math.abs(clientX - press.clientX) > DRAG_START;
    if (isDrag) {
      panTo(start + positionAt(press.clientX) - positionAt(clientX));
      draw();
    }
  });
  listen("pointercancel", () => listeners.abort());
  listen("pointerup", () => {
    listeners.abort();
    if (!isDrag) {
      select(item);
    }
  });
}

function onWheel(event) {
  const [run, x] = pointed(event);
  if (run && (event.ctrlKey || event.metaKey)) {
    zoom(ZOOM_STEP ** (-event.deltaY / 150), positionAt(x));
  } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    panTo(positionAt(MARGIN + (event.deltaX || event.deltaY)));
  } else {
    return;
  }
  event.preventDefault();
  draw();
}

function onAxisChange() {
  view.isByTime = byId("by-time").checked;
  fit();
  draw();
}

byId("filter").oninput = byId("background").onchange = byId("differences").onchange = refilter;
byId("by-order").onchange = byId("by-time").onchange = onAxisChange;
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("zoom-fit").onclick = KEYS[0];
chart.onscroll = draw;
chart.onpointerdown = onPress;
chart.addEventListener("wheel", onWheel, { passive: false });
document.onkeydown = onKey;
new ResizeObserver(draw).observe(chart);

showHeader();
showLegend();
refilter();
chart.focus({ focusVisible: false });
