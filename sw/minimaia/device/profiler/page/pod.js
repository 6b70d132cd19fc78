// A pod's links, busiest first, and the choice of the chips that are shown.
byId("cables-section").hidden = !data.cables.length;
for (const [name, bytes, load] of data.cables) {
  add(byId("cables"), "span", name);
  const bar = add(byId("cables"), "div", "", { class: "bar empty" });
  add(bar, "span", "", { class: "busy", style: `width: ${100 * load}%` });
  add(byId("cables"), "span", `${whole(bytes)}, ${percent(load)}`, { class: "figure" });
}

if (data.chips > CHIPS_SHOWN) {
  for (let first = 0; first < data.chips; first += CHIPS_SHOWN) {
    const last = Math.min(first + CHIPS_SHOWN, data.chips) - 1;
    add(byId("chips"), "option", last > first ? `chips ${first} to ${last}` : `chip ${first}`, { value: first });
  }
  byId("chips").hidden = false;
  byId("chips").addEventListener("change", drawEngines);
}
if (data.busiest) for (const name of ["mesh", "dram"]) byId(`${name}-title`).append(` (${data.busiest})`);
