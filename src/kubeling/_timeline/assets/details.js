// The panel that describes what is selected. Recorded text only ever becomes text nodes, never markup.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function countOf(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

// With as many digits as tell apart two times that differ by `step`.
function formatSeconds(seconds, step) {
  return `${seconds.toFixed(Math.max(0, Math.min(6, Math.ceil(-Math.log10(step)))))} s`;
}

// An integer keeps its digits, since JavaScript's numbers would round one of 64 bits.
function parseChanges(json) {
  return JSON.parse(json, (_key, value, context) =>
    Number.isInteger(value) && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value,
  );
}

function isNested(value) {
  return typeof value === "object" && value !== null && Object.keys(value).length > 0;
}

function scalarText(value) {
  const isPlain = typeof value === "string" && /^[a-z][\w./-]*$/i.test(value) && !/^(true|false|null)$/i.test(value);
  return isPlain || typeof value === "bigint" ? String(value) : JSON.stringify(value);
}

function yamlLines(value) {
  const indented = (lines) => lines.map((line) => `  ${line}`);
  if (typeof value === "string" && value.trim().includes("\n")) {
    return [value.endsWith("\n") ? "|" : "|-", ...indented(value.replace(/\n$/, "").split("\n"))];
  }
  if (!isNested(value)) {
    return [scalarText(value)];
  }
  return Object.entries(value).flatMap(([key, item]) => {
    const [first, ...rest] = yamlLines(item);
    if (Array.isArray(value)) {
      return [`- ${first}`, ...indented(rest)];
    }
    return isNested(item) ? [`${key}:`, ...indented([first, ...rest])] : [`${key}: ${first}`, ...rest];
  });
}

function changesView(json, headings) {
  const changes = parseChanges(json);
  const yaml = (value) => yamlLines(value).join("\n");
  if (!changes.length) {
    return "";
  }
  if (changes[0].path === "") {
    return element("pre", "", yaml(changes[0].after ?? changes[0].before));
  }
  const heads = ["Field", ...headings].map((text) => element("th", "", text));
  const table = element("table", "", element("tr", "", ...heads));
  for (const change of changes) {
    const cell = (side) => (side in change ? element("td", side, yaml(change[side])) : element("td", ""));
    table.append(element("tr", "", element("td", "", change.path), cell("before"), cell("after")));
  }
  return table;
}

function headlineOf(entry) {
  if (entry.mark) {
    return `${entry.mark}: ${entry.text}`;
  }
  const target = objectName(entry.lane, entry.lane.names[entry.run.index]);
  if (entry.action === "failed") {
    return `${entry.author.name} got ${entry.code} for ${entry.request} of ${target}`;
  }
  return `${entry.author.name} ${entry.action} ${target}`;
}

function entryDetails(entry) {
  const facts = [
    isComparison && `${entry.isUnmatched ? "only in" : "in"} ${entry.run.name}`,
    entry.request && `${entry.request} as ${entry.author.user || "nobody"}`,
    entry.version && `version ${entry.version}`,
    `${formatSeconds(entry.elapsed, 1e-6)} after the start`,
    `cluster time ${new Date(entry.time).toISOString()}`,
    entry.changes === "[]" && "only its managed fields changed",
  ];
  return [headlineOf(entry), facts, entry.changes ? changesView(entry.changes, ["Before", "After"]) : ""];
}

function laneDetails(lane) {
  const facts = runs.map((run) => `${isComparison ? `${run.name}: ` : ""}${lane.fates[run.index]}`);
  const names = runs.map((run) => run.name);
  return [`Last state of ${objectName(lane)}`, facts, changesView(lane.end, names)];
}

function showDetails(onClose) {
  const panel = byId("details");
  panel.hidden = !view.selected;
  if (view.selected) {
    const [headline, facts, body] = (view.selected.isLane ? laneDetails : entryDetails)(view.selected);
    const close = element("button", "", "Close");
    close.onclick = onClose;
    const summary = element("p", "", facts.filter(Boolean).join(" · "));
    panel.replaceChildren(close, element("h2", "", headline), summary, body);
    panel.scrollTop = 0;
  }
}
