// Memory over the step, what is live at its peak, and the map of the tiles.

const CHART = { left: 52, top: 8, bottom: 14 };

function addPanel(section, name, remark, isOver, label) {
  const canvas = element("canvas", { role: "img", ariaLabel: `${label} of ${name}` });
  const detail = element("span", { className: isOver ? "detail over" : "detail" }, remark);
  const caption = element("figcaption", {}, element("strong", {}, name), detail);
  section.querySelector(".panels").append(element("figure", {}, caption, canvas));
  return canvas;
}

// The fullest of the steps that share column `x` of `columns`.
function stepInColumn(live, x, columns) {
  let fullest = Math.floor((x * live.length) / columns);
  for (let step = fullest; step < Math.floor(((x + 1) * live.length) / columns); step++) {
    if (live[step] > live[fullest]) fullest = step;
  }
  return fullest;
}

function paintMemory({ pen, width, height, colour }, data, device, most, capacity) {
  const columns = Math.floor(width - CHART.left - 4);
  const floor = height - CHART.bottom;
  const yOf = (amount) => floor - (amount / most) * (floor - CHART.top);
  const tick = Math.max(roundUp(most / 5), 1);
  pen.textAlign = "right";
  for (let amount = 0; amount <= most; amount += tick) {
    pen.fillStyle = colour("line");
    pen.fillRect(CHART.left, Math.round(yOf(amount)), columns, 1);
    pen.fillStyle = colour("muted");
    pen.fillText(bytes(amount), CHART.left - 6, yOf(amount));
  }
  const live = device.live_bytes;
  if (!live.length) return;
  const base = yOf(device.always_live_bytes);
  pen.fillStyle = colour("always");
  pen.fillRect(CHART.left, base, columns, floor - base);
  const area = new Path2D();
  for (let x = 0; x < columns; x++) {
    const step = stepInColumn(live, x, columns);
    area.rect(CHART.left + x, yOf(live[step]), 1, Math.max(base - yOf(live[step]), 0));
    pen.fillStyle = colour(knownKind(data.steps[step].role));
    pen.fillRect(CHART.left + x, floor + 5, 1, 4);
  }
  pen.fillStyle = colour("full-tile");
  pen.fill(area);
  pen.fillStyle = colour("bad");
  for (let x = 0; x < columns && capacity && capacity <= most; x += 8) {
    pen.fillRect(CHART.left + x, Math.round(yOf(capacity)), 5, 1.5);
  }
  pen.beginPath();
  const peakX = CHART.left + ((device.peak_step + 0.5) / live.length) * columns;
  pen.arc(peakX, yOf(device.peak_bytes), 4, 0, 2 * Math.PI);
  pen.fillStyle = colour("ink");
  pen.strokeStyle = colour("card");
  pen.fill();
  pen.stroke();
}

function showLiveAtPeak(section, data, device, onlyTemporary) {
  const tensors = device.live_at_peak.filter((tensor) => !(onlyTemporary && tensor.always_live));
  const step = data.steps[device.peak_step];
  const most = largest(tensors, (tensor) => tensor.bytes);
  section.querySelector("h3").textContent = `Live at the peak of ${device.name}`;
  section.querySelector(".peak").textContent =
    `${bytes(device.peak_bytes)}, of which ${bytes(device.always_live_bytes)} always live` +
    (step ? `, at ${describeStep(step)} (${step.role}).` : ".");
  const paint = (tensor) => (tensor.always_live ? "always" : "full-tile");
  const columns = [
    ["Tensor", "", (tensor) => named(tensor.name)],
    ["Type", "type optional detail", (tensor) => named(tensor.type)],
    ["Size", "number", (tensor) => bytes(tensor.bytes)],
    ["Share", "number", (tensor) => percent(tensor.bytes / device.peak_bytes, 1)],
    ["", "chart", (tensor) => bar([[paint(tensor), tensor.bytes]], most)],
  ];
  fillTable(section.querySelector(".table"), columns, tensors, 8);
}

function showMemory(section, data) {
  const capacity = (data.devices[0]?.tile_bytes.length ?? 0) * (data.tile_capacity_bytes ?? 0);
  const peak = largest(data.devices, (device) => device.peak_bytes);
  // A capacity far above the peak would flatten the chart.
  const most = 1.04 * Math.max(peak, capacity < 2 * peak ? capacity : 0, 1);
  for (const device of data.devices) {
    const remark = `peak ${bytes(device.peak_bytes)}${capacity ? ` of ${bytes(capacity)}` : ""}`;
    const isOver = capacity > 0 && device.peak_bytes > capacity;
    const canvas = addPanel(section, device.name, remark, isOver, "Live bytes");
    const heightFor = (width) => Math.round(clamp(width * 0.4, 140, 210));
    keepPainted(canvas, heightFor, (surface) => paintMemory(surface, data, device, most, capacity));
    addTip(canvas, (x) => {
      const columns = Math.floor(canvas.clientWidth - CHART.left - 4);
      const index = stepInColumn(device.live_bytes, Math.floor(x - CHART.left), columns);
      const step = data.steps[index];
      if (!step) return null;
      return [`${bytes(device.live_bytes[index])} live`, describeStep(step), step.role];
    });
  }
  fillLegend(section, [
    ["var(--always)", "Always live"],
    ["var(--full-tile)", "Temporary"],
    ...(capacity && capacity <= most ? [["var(--bad)", "Capacity"]] : []),
    ...legendOfKinds(new Set(data.steps.map((step) => step.role))),
  ]);
  const chosen = { device: data.devices.findIndex((device) => device.peak_bytes === peak), kind: 0 };
  const choose = (key) => (index) => {
    chosen[key] = index;
    showLiveAtPeak(section, data, data.devices[chosen.device], chosen.kind === 1);
  };
  section.querySelector(".controls").append(
    choices(data.devices.map((device) => device.name), choose("device"), chosen.device),
    choices(["All", "Temporary"], choose("kind")),
  );
}

// Between two colours of the form #rrggbb.
function blend(from, to, share) {
  const channel = (colour, at) => parseInt(colour.slice(at, at + 2), 16);
  const mixed = [1, 3, 5].map((at) => channel(from, at) * (1 - share) + channel(to, at) * share);
  return `rgb(${mixed.map(Math.round).join(" ")})`;
}

// `range` has the bytes of the palest and the deepest shade. Returns a function to paint again.
function addTileMap(section, device, capacity, range) {
  const tiles = device.tile_bytes;
  const fullest = largest(tiles, (amount) => amount);
  const over = tiles.filter((amount) => amount > capacity).length;
  const remark = over
    ? `${whole(over)} of ${counted(tiles.length, "tile")} over`
    : `fullest ${percent(fullest / capacity)}, mean ${percent(sum(tiles, (a) => a) / tiles.length / capacity)}`;
  const canvas = addPanel(section, device.name, remark, over > 0, "Bytes on each tile");
  const columns = tiles.length > 512 ? 64 : 32;
  const rows = Math.ceil(tiles.length / columns);
  // Whole pixels keep the grid even.
  const side = () => Math.floor((canvas.clientWidth * devicePixelRatio) / columns) / devicePixelRatio;
  const heightFor = () => Math.ceil(rows * side());
  const repaint = keepPainted(canvas, heightFor, ({ pen, colour }) => {
    const size = side();
    const gap = size >= 3 ? 1 / Math.ceil(devicePixelRatio) : 0;
    tiles.forEach((amount, tile) => {
      const [x, y] = [(tile % columns) * size, Math.floor(tile / columns) * size];
      const depth = (amount - range.low) / (range.high - range.low || 1);
      const shade = blend(colour("empty-tile"), colour("full-tile"), depth);
      pen.fillStyle = amount > range.high ? colour("bad") : shade;
      pen.fillRect(x, y, size - gap, size - gap);
    });
  });
  addTip(canvas, (x, y) => {
    const tile = Math.floor(y / side()) * columns + Math.floor(x / side());
    if (x >= columns * side() || !(tile in tiles)) return null;
    return [`Tile ${tile}`, `${whole(tiles[tile])} bytes, ${percent(tiles[tile] / capacity)} full`];
  });
  return repaint;
}

function showTiles(section, data) {
  const tiled = data.devices.filter((device) => device.tile_bytes.length);
  section.hidden = !tiled.length;
  if (section.hidden) return;
  const capacity = data.tile_capacity_bytes;
  const maps = tiled.map((device) => {
    const range = {};
    return { tiles: device.tile_bytes, range, repaint: addTileMap(section, device, capacity, range) };
  });
  const scale = "linear-gradient(90deg, var(--empty-tile), var(--full-tile))";
  const choose = (relative) => {
    for (const { tiles, range, repaint } of maps) {
      range.low = relative ? tiles.reduce((a, b) => Math.min(a, b)) : 0;
      range.high = relative ? largest(tiles, (amount) => amount) : capacity;
      repaint();
    }
    const absolute = [[scale, `Empty to full, at ${bytes(capacity)}`, "wide"], ["var(--bad)", "Overflows"]];
    fillLegend(section, relative ? [[scale, "Each device's emptiest tile to its fullest", "wide"]] : absolute);
  };
  section.querySelector(".controls").append(choices(["Of capacity", "Differences"], choose));
}
