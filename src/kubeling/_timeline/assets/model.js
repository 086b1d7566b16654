// The recorded runs, and which part of them is shown. `page_data.py` writes the data.
"use strict";

const { title, notes, authors, lanes, runs } = JSON.parse(document.getElementById("data").textContent);
const isComparison = runs.length === 2;

// Red is kept for faults.
const CLIENT_HUES = [258, 150, 325, 60, 200, 295, 110];
const GOLDEN_ANGLE = 137.5;

const view = {
  isByTime: false,
  // The lanes that pass the filters, from top to bottom.
  lanes: [],
  // The length of the axis, and the part of it that is on the screen, in entries or in seconds.
  length: 1,
  start: 0,
  span: 1,
  // An entry, or a lane whose last state is shown.
  selected: null,
  // If any are chosen in the legend, only their writes are shown.
  authors: new Set(),
};

function prepareAuthors() {
  let clients = 0;
  let builtins = 0;
  for (const author of authors) {
    const hasNamesake = authors.some((other) => other !== author && other.name === author.name);
    author.label = hasNamesake && !author.isBuiltin ? `${author.name} as ${author.user || "nobody"}` : author.name;
    const place = author.isBuiltin ? builtins++ : clients++;
    author.hue = (!author.isBuiltin && CLIENT_HUES[place]) || 170 + GOLDEN_ANGLE * place;
  }
}

function prepareLanes() {
  const owners = [];
  for (const lane of lanes) {
    owners[lane.depth] = lane;
    lane.owner = owners[lane.depth - 1];
    lane.isLane = true;
    lane.entries = runs.map(() => []);
    lane.text = [lane.name, ...lane.names].map((name) => objectName(lane, name ?? "")).join("\n").toLowerCase();
    lane.difference = differenceOf(lane);
  }
}

function prepareRuns() {
  runs.forEach((run, index) => {
    run.index = index;
    run.parting = run.entries.find((entry) => entry.isUnmatched);
    for (const entry of run.entries) {
      entry.run = run;
      entry.lane = lanes[entry.lane];
      entry.author = authors[entry.author];
      entry.lane?.entries[index].push(entry);
    }
  });
}

function objectName(lane, name = lane.name) {
  return `${lane.kind.toLowerCase()}/${name}${lane.namespace && ` in ${lane.namespace}`}`;
}

// What sets a lane apart, in a few words, or "".
function differenceOf(lane) {
  const [first, last = first] = lane.fates;
  if (first !== last && lane.fates.includes("not written")) {
    return "written in one run";
  }
  return first !== last || lane.isHighlighted ? "ends differently" : "";
}

function isMatchingWrite(entry, words) {
  if (entry.mark || (view.authors.size && !view.authors.has(entry.author))) {
    return false;
  }
  const { author, request, action, code, changes } = entry;
  return words.every((word) => {
    entry.text ??= [author.label, request, action, code, changes].join("\n").toLowerCase();
    return entry.text.includes(word);
  });
}

// Decides what is shown, and where on the axis.
// A word that is in an object's name chooses objects, and any other writes.
function applyFilters({ text, withBackground, onlyDifferences }) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const candidates = lanes.filter((lane) => withBackground || !lane.isBackground);
  const laneWords = words.filter((word) => candidates.some((lane) => lane.text.includes(word)));
  const writeWords = words.filter((word) => !laneWords.includes(word));
  view.lanes = [];
  for (const lane of lanes) {
    const entries = lane.entries.flat();
    const isChosen =
      (withBackground || !lane.isBackground) &&
      (!onlyDifferences || lane.difference !== "" || entries.some((entry) => entry.isUnmatched)) &&
      laneWords.every((word) => lane.text.includes(word));
    for (const entry of entries) {
      entry.isShown = isChosen && isMatchingWrite(entry, writeWords);
    }
    lane.row = entries.some((entry) => entry.isShown) ? view.lanes.push(lane) - 1 : null;
  }
  for (const run of runs) {
    run.shown = [];
    for (const entry of run.entries) {
      entry.isShown ||= Boolean(entry.mark);
      // A hidden entry lies between its shown neighbours, since it may still begin or end an object's line.
      entry.order = entry.isShown ? run.shown.push(entry) - 1 : run.shown.length - 0.5;
    }
    run.marks = run.shown.filter((entry) => entry.mark);
  }
  fit();
}

function positionOf(entry) {
  return view.isByTime ? entry.elapsed : entry.order;
}

function fit() {
  const ends = runs.map((run) => (run.shown.length ? positionOf(run.shown.at(-1)) : 0));
  view.length = view.span = Math.max(...ends, shortestSpan());
  view.start = 0;
}

function shortestSpan() {
  return view.isByTime ? 1e-4 : 8;
}

function panTo(start) {
  view.start = Math.max(0, Math.min(start, view.length - view.span));
}

// The position `around` stays where it is on the screen.
function zoom(factor, around) {
  const span = Math.max(shortestSpan(), Math.min(view.span / factor, view.length));
  const start = around - ((around - view.start) * span) / view.span;
  view.span = span;
  panTo(start);
}

function nearest(entries, position) {
  const distance = (entry) => Math.abs(positionOf(entry) - position);
  return entries.reduce((best, entry) => (best && distance(best) <= distance(entry) ? best : entry), null);
}

function shownWrites(lane, run) {
  return lane.entries[run.index].filter((entry) => entry.isShown && !entry.mark);
}

prepareAuthors();
prepareLanes();
prepareRuns();
