// Useful MACs a cycle against useful MACs a compulsory byte, on logarithmic axes.
{
  const svg = byId("roofline");
  const [LEFT, RIGHT, TOP, BOTTOM] = [48, 508, 8, 254];
  // Narrow formats have a higher roof. The one drawn is the highest that an op has.
  const peakOf = (work) => work.rate * peakMacs;
  const peak = Math.round([...data.operations, data.total].reduce((most, work) => Math.max(most, peakOf(work)), 0));
  const plottable = (work) => work.useful_macs && work.compulsory_bytes && work.cycles;
  const points = [...data.operations, data.total]
    .filter(plottable)
    .map((work) => ({ work, intensity: work.useful_macs / work.compulsory_bytes, rate: work.useful_macs / work.cycles }));
  if (!data.operations.every(plottable)) byId("roofline-note").textContent = "Ops without MACs are only in the table.";

  // An axis runs between powers of two, with room around its values.
  function axis(values, below, above, from, to) {
    const logs = values.map(Math.log2);
    const low = Math.floor(Math.min(...logs) - below);
    const high = Math.ceil(Math.max(...logs) + above);
    const step = Math.ceil((high - low) / 10);
    const ticks = [];
    for (let power = low; power <= high; power += step) ticks.push(2 ** power);
    const at = (value) => from + ((Math.log2(value) - low) / (high - low)) * (to - from);
    return { at, ticks, low: 2 ** low, high: 2 ** high };
  }
  const ridge = peak / bandwidth;
  const x = axis([ridge / 8, ridge * 4, ...points.map((point) => point.intensity)], 1, 1, LEFT, RIGHT);
  const y = axis([peak, x.low * bandwidth, ...points.map((point) => point.rate / 1.5)], 0, 1, BOTTOM, TOP);

  const label = (text, left, top, anchor, more = {}) =>
    add(svg, "text", text, { x: left, y: top, "text-anchor": anchor, ...more });
  const tick = (value) => (value < 1 ? `1/${whole(1 / value)}` : whole(value));
  for (const value of x.ticks) {
    add(svg, "line", "", { class: "grid", x1: x.at(value), x2: x.at(value), y1: TOP, y2: BOTTOM });
    label(tick(value), x.at(value), BOTTOM + 15, "middle");
  }
  for (const value of y.ticks) {
    add(svg, "line", "", { class: "grid", x1: LEFT, x2: RIGHT, y1: y.at(value), y2: y.at(value) });
    label(tick(value), LEFT - 6, y.at(value) + 4, "end");
  }
  label("MACs a compulsory byte", (LEFT + RIGHT) / 2, BOTTOM + 32, "middle");
  label("MACs a cycle", -(TOP + BOTTOM) / 2, 11, "middle", { transform: "rotate(-90)" });

  const [foot, knee, top] = [y.at(x.low * bandwidth), x.at(ridge), y.at(peak)];
  const roof = `${LEFT},${foot} ${knee},${top} ${RIGHT},${top}`;
  add(svg, "polygon", "", { class: "under", points: `${roof} ${RIGHT},${BOTTOM} ${LEFT},${BOTTOM}` });
  add(svg, "polyline", "", { class: "roof", points: roof });
  label(`peak, ${peak} MACs a cycle`, RIGHT - 4, top - 13, "end");
  const slope = (Math.atan2(top - foot, knee - LEFT) * 180) / Math.PI;
  label(`memory, ${bandwidth} bytes a cycle`, 0, -11, "middle", {
    transform: `translate(${(LEFT + knee) / 2} ${(foot + top) / 2}) rotate(${slope})`,
  });

  // The whole profile is a ring, drawn first so that it hides no op.
  for (const { work, intensity, rate } of points.reverse()) {
    const look =
      work === data.total
        ? { r: 9, fill: "transparent", stroke: "#1c2430", "stroke-width": 1.5 }
        : { r: 6, fill: colours.get(work.name), stroke: "#fff" };
    const share = percent(rate / Math.min(peakOf(work), intensity * bandwidth));
    explain(add(svg, "circle", "", { cx: x.at(intensity), cy: y.at(rate), ...look }), [
      work.name,
      `${rate.toPrecision(4)} MACs a cycle at ${intensity.toPrecision(3)} a byte: ${share} of the roof`,
      `${whole(work.compulsory_bytes)} compulsory bytes, and ${whole(work.memory_bytes - work.compulsory_bytes)} in excess`,
    ]);
  }
  if (plottable(data.total)) label("\u25cb whole profile   \u25cf op", RIGHT - 6, BOTTOM - 8, "end");
}
