// Polls the figures and shows them. Users' text only ever becomes text nodes.

const POLL_MILLISECONDS = 1000;
const find = (selector) => document.querySelector(selector);
let figures = null;

function element(tag, kind, ...children) {
  const node = document.createElement(tag);
  if (kind) node.className = kind;
  node.append(...children);
  return node;
}

function ask(path, { headers, ...options } = {}) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { ...options, headers: { ...headers, ...(token && { authorization: `Bearer ${token}` }) } });
}

function idButton(id, key) {
  const button = element("button", "id", id);
  button.title = key === undefined ? id : `${id} (key ${key})`;
  button.addEventListener("click", () => lookUp(id, key ?? ""));
  return button;
}

const dim = (text) => element("span", "dim", text);
const last = (distance) => element("span", "last", distanceText(distance));

function resultRow({ seq, id, key, neighbors }) {
  const pairs = neighbors.map((each) => element("span", "pair", idButton(each.id, key), dim(distanceText(each.distance))));
  return element("li", "", dim(whole(seq)), idButton(id, key), ...(pairs.length ? pairs : [dim("no neighbours")]));
}

function alertRow(alert) {
  const rule = alert.rule ?? "update";
  const row = element("li", "", element("span", `badge ${rule}`, rule));
  if (rule === "update") {
    row.append(element("span", "", alert.watch), ...alert.neighbors.slice(0, 2).map((each) => idButton(each.id, alert.key)));
    return row;
  }
  row.append(idButton(alert.id, alert.key));
  if (rule === "duplicate") row.append(element("span", "pair twin", dim("of"), idButton(alert.neighbor, alert.key)));
  if (rule === "watch") row.append(dim(alert.watch));
  row.append(last(alert.distance));
  return row;
}

function rejectionRow({ id, error, event }) {
  const text = element("code", "", event);
  text.title = event;
  return element("li", "stacked", element("span", "error", `${id}: ${error}`), text);
}

function showLatest(stream, row) {
  const list = find(`#${stream} ol`);
  find(`#${stream} .count`).textContent = `${whole(figures.outputs[stream])} in this run`;
  // Rows hold still under the pointer or the keyboard's focus, so that one can be picked.
  if (list.matches(":hover, :has(:focus-visible)") && list.childElementCount) return;
  const rows = figures.latest[stream].map(row);
  list.replaceChildren(...(rows.length ? rows : [element("li", "note", "None yet")]));
}

function showTile(name, column, format, value, unit) {
  find(`#${name} .figure`).replaceChildren(value, element("small", "", unit));
  drawHistory(find(`#${name} svg`), figures.history.map((moment) => [moment[0], moment[column]]), format);
}

function showTiles() {
  const [, rate = 0, lag = 0] = figures.history.at(-1) ?? [];
  const [, , , latency, worst] = figures.history.findLast((moment) => moment[3] !== null) ?? [];
  showTile("rate", 1, compact, whole(rate), "events a second");
  showTile("lag", 2, compact, whole(lag), "not yet committed");
  showTile("latency", 3, secondsText, latency ? secondsText(latency) : "–", latency ? `median; worst ${secondsText(worst)}` : "");
  showTile("items", 5, compact, whole(figures.standing?.items ?? figures.status?.items ?? 0), "in the reference set");
}

function showFacts() {
  const { settings, standing } = figures;
  const date = (micros) => micros != null && new Date(micros / 1000).toISOString().replace("T", " ").slice(0, -5) + " UTC";
  const measured = standing?.recall == null ? "not yet measured" : `${standing.recall.toFixed(3)} measured`;
  const facts = {
    metric: settings.metric,
    k: whole(settings.k),
    vectors: standing?.dim ? `${whole(standing.dim)}-d ${settings.vectors}` : settings.vectors,
    recall: settings.recall === null ? "exact" : `${measured}, target ${settings.recall}`,
    window: settings.window && whole(settings.window),
    watches: standing?.watches && whole(standing.watches),
    waiting: standing?.waiting && whole(standing.waiting),
    clock: date(standing?.clock),
    watermark: date(standing?.watermark),
    events: standing && whole(standing.seq),
  };
  const shown = Object.entries(facts).filter(([, value]) => value);
  find("#facts").replaceChildren(...shown.map(([name, value]) => element("li", "", `${name} `, element("b", "", value))));
  find("#name").textContent = settings.name;
  document.title = `${settings.name} · Nearflow`;
}

function show() {
  const shards = figures.status?.shards ?? [];
  showFacts();
  showTiles();
  drawHistogram(find("#distances svg"), figures.histogram);
  drawShards(find("#shards svg"), shards);
  find("#shards .count").textContent = shards.length ? `${whole(Math.min(...shards))} to ${whole(Math.max(...shards))}` : "";
  showLatest("results", resultRow);
  showLatest("alerts", alertRow);
  showLatest("rejected", rejectionRow);
}

function showState(text, live) {
  find("#state").textContent = text;
  find("#state").classList.toggle("live", live);
  find("main").classList.toggle("stale", !live);
}

async function refresh() {
  let next;
  try {
    const response = await ask("dashboard.json", { signal: AbortSignal.timeout(10000) });
    const locked = response.status === 401;
    find("#sign-in").hidden = !locked;
    find("main").hidden = locked;
    if (locked) return showState(sessionStorage.getItem("token") ? "Wrong token" : "Locked", false);
    if (!response.ok) return showState(`Status ${response.status}`, false);
    next = await response.json();
  } catch {
    return showState("The engine does not answer", false);
  }
  figures = next;
  showState(figures.status ? "Live" : "Redis does not answer", Boolean(figures.status));
  show();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

function neighborRows(neighbors, key) {
  const distances = neighbors.map((each) => each.distance);
  const [low, high] = [Math.min(0, ...distances), Math.max(0, ...distances)];
  return neighbors.map(({ id, distance }) => {
    const meter = element("span", "meter");
    meter.style.setProperty("--share", `${(100 * (distance - low)) / (high - low || 1)}%`);
    return element("li", "", idButton(id, key), meter, last(distance));
  });
}

async function lookUp(id, key) {
  const fields = find("#lookup form").elements;
  [fields.namedItem("item").value, fields.namedItem("key").value] = [id, key];
  const event = { op: "query", like: [id], k: Math.min(figures.settings.k, 100) };
  if (key) event[figures.settings.key_field] = key;
  let rows;
  try {
    const response = await ask("events", { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(event) });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error);
    const output = answer.find(({ type }) => type === "result" || type === "rejected");
    if (output?.type !== "result") throw new Error(output?.error ?? "The lookup waits for the watermark.");
    rows = output.neighbors.length ? neighborRows(output.neighbors, output.key) : [element("li", "note", "It has no neighbours.")];
  } catch (fault) {
    rows = [element("li", "", element("span", "error", fault.message))];
  }
  find("#lookup ol").replaceChildren(...rows);
}

find("#lookup form").addEventListener("submit", (event) => {
  event.preventDefault();
  const values = new FormData(event.target);
  lookUp(values.get("item"), values.get("key"));
});
find("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", find("#token").value.trim());
  refresh();
});
addEventListener("resize", () => figures && show());
poll();
