// The heading and the tables, and what the two plots share. Data is only ever set as text.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const whole = (number) => Math.round(number).toLocaleString("en-US");
const percent = (share, digits = 1) => `${(100 * (share || 0)).toFixed(digits)}%`;
// A pod's roofs are those of all its chips together.
const peakMacs = data.chips * data.config.macs_per_cycle;
const bandwidth = data.chips * data.config.memory_bytes_per_cycle;

const PALETTE = ["#3b6fd4", "#d9732b", "#8a55c4", "#1d8f9e", "#c4487c", "#6d8f24", "#9a6b43", "#5f6c82"];
const colours = new Map(data.operations.map(({ name }, index) => [name, PALETTE[index % PALETTE.length]]));
const CAUSES = {
  busy: "busy",
  semaphore: "waits for a semaphore",
  bank: "bank conflict",
  memory: "waits for NoC or memory",
  empty: "queue empty",
};

function add(parent, tag, text = "", attributes = {}) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.join("\n");
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4))}px`;
}

function explain(element, lines) {
  element.onpointermove = (event) => showTip(event, lines);
  element.onpointerleave = () => showTip();
}

// A large pod is shown a few chips at a time.
const CHIPS_SHOWN = 4;
function ofShownChips(engines) {
  const [first, each] = [Number(byId("chips").value), engines.length / data.chips];
  return engines.slice(first * each, (first + CHIPS_SHOWN) * each);
}

function drawEngines() {
  byId("engines").replaceChildren();
  for (const { name, cycles } of ofShownChips(data.engines)) {
    add(byId("engines"), "span", name);
    const bar = add(byId("engines"), "div", "", { class: "bar" });
    const sum = Object.values(cycles).reduce((a, b) => a + b) || 1;
    for (const [cause, count] of Object.entries(cycles)) {
      const share = count / sum;
      const style = `width: ${100 * share}%`;
      const part = add(bar, "span", share > 0.07 ? percent(share) : "", { class: cause, style });
      explain(part, [`${name}: ${CAUSES[cause]}`, `${whole(count)} cycles, ${percent(share)}`]);
    }
  }
}

{
  const { config, total, bottleneck, troubles } = data;
  byId("device").textContent =
    `minimaia profile: ${data.chips > 1 ? `${whole(data.chips)} chips, each with ` : ""}` +
    `${config.macs_per_cycle} MAC/cycle, ${config.vector_lanes} lanes, ` +
    `${config.sram_kib} KiB of SRAM, memory at ${config.memory_bytes_per_cycle} B/cycle`;
  byId("bottleneck").textContent = `Bottleneck: ${bottleneck.name}`;
  byId("evidence").textContent = bottleneck.evidence;
  byId("troubles").textContent = troubles.join("\n");
  byId("troubles").hidden = !troubles.length;

  for (const [name, value] of Object.entries({
    [data.estimated ? "estimated cycles" : "cycles"]: whole(total.cycles),
    commands: whole(total.commands),
    "of peak MACs": percent(total.macs / total.cycles / (total.rate * peakMacs)),
    "of bandwidth": percent(total.memory_bytes / total.cycles / bandwidth),
    "of traffic is excess": percent(1 - total.compulsory_bytes / total.memory_bytes),
  })) {
    const pair = add(byId("totals"), "div");
    add(pair, "dd", value);
    add(pair, "dt", name);
  }

  drawEngines();
  for (const [cause, meaning] of Object.entries(CAUSES)) {
    const item = add(byId("legend"), "span");
    add(item, "i", "", { class: cause });
    item.append(meaning);
  }

  data.table.forEach((cells, index) => {
    const row = add(byId("operations"), "tr");
    const [first] = cells.map((cell) => add(row, index ? "td" : "th", cell));
    if (index) first.prepend(add(first, "i", "", { style: `background: ${colours.get(cells[0])}` }));
  });
}
