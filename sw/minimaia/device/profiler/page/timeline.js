// Every command on a canvas. An engine has a row for each command that it has in flight at once.
{
  const canvas = byId("timeline");
  const pen = canvas.getContext("2d");
  const [AXIS, ROW, THIN_ROW, GAP, FEWEST_CYCLES] = [22, 18, 8, 10, 20];
  const GUTTER = 12 + 7 * data.engines.reduce((most, { name }) => Math.max(most, name.length), 0);
  const text = (index) => data.strings[index];

  const engines = data.engines.map(({ name }) => ({ name, lanes: [[]] }));
  const commands = data.commands.map(([queue, lane, start, end, call, name, source, state, waits, signals]) => {
    const colour = text(state) === "complete" ? colours.get(text(data.calls[call])) : "#c2412f";
    const command = { queue, lane, start, end, name, source, state, waits, signals, colour, waiters: [] };
    (engines[queue].lanes[lane] ??= []).push(command);
    return command;
  });
  const senders = (command) => command.waits.flatMap(([, sender]) => (sender === null ? [] : [commands[sender]]));
  for (const command of commands) for (const sender of senders(command)) sender.waiters.push(command);

  let [height, shown] = [0, []];
  function layOut() {
    [height, shown] = [AXIS, ofShownChips(engines)];
    for (const engine of shown) {
      engine.top = height + GAP / 2;
      engine.row = engine.lanes.length > 4 ? THIN_ROW : ROW;
      height += Math.max(ROW, engine.row * engine.lanes.length) + GAP;
    }
    canvas.style.height = `${height}px`;
    draw();
  }

  const length = commands.reduce((most, { end }) => Math.max(most, end), Math.max(data.total.cycles, FEWEST_CYCLES));
  let [first, span, pointed, dragged, pending] = [0, length, null, null, false];
  let scale = 1;
  const xOf = (cycle) => GUTTER + (cycle - first) * scale;
  const cycleAt = (x) => first + (x - GUTTER) / scale;
  const yOf = ({ queue, lane }) => engines[queue].top + lane * engines[queue].row;

  // The commands of a lane do not overlap, so their ends are in order.
  function firstEndingAfter(lane, cycle) {
    let [low, high] = [0, lane.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (lane[middle].end > cycle) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  function drawAxis(width) {
    const unit = 10 ** Math.floor(Math.log10(90 / scale));
    const step = Math.max(1, unit * [1, 2, 5, 10].find((factor) => factor * unit * scale >= 90));
    for (let cycle = Math.ceil(first / step) * step; cycle < first + span; cycle += step) {
      pen.fillStyle = "#e4e8ee";
      pen.fillRect(Math.round(xOf(cycle)), 4, 1, height);
      pen.fillStyle = "#5d6878";
      if (xOf(cycle) + 60 < width) pen.fillText(whole(cycle), xOf(cycle) + 4, 10);
    }
  }

  // Of the commands within one pixel only the first is drawn, so the cost does not grow with their number.
  function drawLane(lane, row, width) {
    let index = firstEndingAfter(lane, first);
    while (index < lane.length && lane[index].start < first + span) {
      const command = lane[index];
      const [left, right] = [Math.max(GUTTER, xOf(command.start)), Math.min(width, xOf(command.end))];
      const size = right - left;
      pen.fillStyle = command.colour;
      pen.fillRect(left, yOf(command), Math.max(1, size > 3 ? size - 1 : size), row - 1);
      if (row === ROW && size > 40) {
        const state = text(command.state) === "complete" ? "" : ` (${text(command.state)})`;
        const words = (text(command.name) + state).split(" ");
        while (words.length && pen.measureText(words.join(" ")).width > size - 7) words.pop();
        pen.fillStyle = "#fff";
        pen.fillText(words.join(" "), left + 3, yOf(command) + row / 2);
      }
      index = Math.max(index + 1, firstEndingAfter(lane, cycleAt(left + 1)));
    }
  }

  function drawArrow(sender, waiter) {
    if (![sender, waiter].every(({ queue }) => shown.includes(engines[queue]))) return;
    // A send signals before its acknowledgement has come back.
    const [x0, y0] = [xOf(Math.min(sender.end, waiter.start)), yOf(sender) + engines[sender.queue].row / 2];
    const [x1, y1] = [xOf(waiter.start), yOf(waiter) + engines[waiter.queue].row / 2];
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0 + 24, y0, x1 - 30, y1, x1, y1);
    pen.moveTo(x1 - 6, y1 - 4);
    pen.lineTo(x1, y1);
    pen.lineTo(x1 - 6, y1 + 4);
    pen.stroke();
  }

  function draw() {
    const width = canvas.clientWidth;
    [canvas.width, canvas.height, pending] = [width * devicePixelRatio, height * devicePixelRatio, false];
    scale = Math.max(1, width - GUTTER) / span;
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineWidth: 1.5 });
    drawAxis(width);
    for (const { lanes, row } of shown) for (const lane of lanes) drawLane(lane, row, width);
    if (pointed) {
      const size = Math.max(1, (pointed.end - pointed.start) * scale);
      pen.strokeRect(xOf(pointed.start), yOf(pointed), size, engines[pointed.queue].row - 1);
      for (const sender of senders(pointed)) drawArrow(sender, pointed);
      for (const waiter of pointed.waiters) drawArrow(pointed, waiter);
    }
    pen.clearRect(0, 0, GUTTER, height);
    pen.fillStyle = "#5d6878";
    pen.fillText("cycle", 0, 10);
    pen.font = "13px system-ui, sans-serif";
    for (const { name, top } of shown) {
      pen.fillStyle = "#1c2430";
      pen.fillText(name, 0, top + ROW / 2);
      pen.fillStyle = "#e4e8ee";
      pen.fillRect(0, top - GAP / 2, width, 1);
    }
  }

  function show(newFirst, newSpan) {
    span = newSpan;
    first = Math.min(Math.max(newFirst, 0), length - span);
    if (!pending) requestAnimationFrame(draw);
    pending = true;
  }

  function zoom(factor, around = first + span / 2) {
    const newSpan = Math.min(Math.max(span * factor, FEWEST_CYCLES), length);
    show(around - ((around - first) * newSpan) / span, newSpan);
  }

  function commandAt(x, y) {
    const engine = shown.findLast(({ top }) => top <= y);
    const lane = engine?.lanes[Math.floor((y - engine.top) / engine.row)] ?? [];
    const command = lane[firstEndingAfter(lane, cycleAt(x - 1))];
    return x >= GUTTER && command?.start <= cycleAt(x + 1) ? command : null;
  }

  const details = ({ name, source, state, start, end, waits, signals }) => [
    text(name),
    text(source),
    `cycles ${whole(start)} to ${whole(end)} (${whole(end - start)}), ${text(state)}`,
    ...waits.map(([wait]) => `waits for ${text(wait)}`),
    ...signals.map((signal) => `signals ${text(signal)}`),
  ];

  canvas.onwheel = (event) => {
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(first + event.deltaX / scale, span);
    else zoom(Math.exp(event.deltaY / (event.deltaMode ? 15 : 400)), cycleAt(Math.max(GUTTER, event.offsetX)));
  };
  canvas.onpointerdown = (event) => {
    dragged = cycleAt(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = () => (dragged = null);
  canvas.onpointermove = (event) => {
    pointed = dragged === null ? commandAt(event.offsetX, event.offsetY) : null;
    showTip(event, pointed && details(pointed));
    show(dragged === null ? first : first + dragged - cycleAt(event.offsetX), span);
  };
  canvas.onpointerleave = () => {
    pointed = null;
    showTip();
    show(first, span);
  };
  byId("zoom-in").onclick = () => zoom(1 / 2);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-all").onclick = canvas.ondblclick = () => show(0, length);
  addEventListener("resize", draw);
  byId("chips").addEventListener("change", layOut);
  layOut();
}
