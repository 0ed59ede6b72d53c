// The headline, and the order of the sections.

const byId = (id) => document.getElementById(id);

function showHeader(data) {
  document.title = `${data.title} on ${data.device}`;
  byId("title").textContent = data.title;
  byId("basis").textContent = data.estimated ? "Estimated" : "Measured";
  byId("basis").classList.toggle("estimated", data.estimated);
  byId("subtitle").textContent = [
    data.estimated ? `by ${data.device}, not measured on hardware` : `on ${data.device}`,
    data.devices.length > 1 && counted(data.devices.length, "device"),
    data.replicas > 1 && counted(data.replicas, "replica"),
    data.inputs?.join(", "),
  ]
    .filter((text) => text)
    .join(" · ");
  byId("notes").append(...data.notes.map((note) => element("li", {}, note)));
}

function showVerdict(data) {
  if (!("fits" in data)) return;
  const { fullest_tile_bytes: fullest, tile_capacity_bytes: capacity } = data;
  const device = data.devices.find(({ tile_bytes }) => tile_bytes.includes(fullest));
  const tile = `The fullest tile${device && data.devices.length > 1 ? `, on ${device.name},` : ""}`;
  const verdict = byId("verdict");
  verdict.hidden = false;
  verdict.classList.toggle("bad", !data.fits);
  verdict.append(
    element("strong", {}, `It ${data.verdict.replace("too close", "is too close")}. `),
    data.fits
      ? `${tile} has ${bytes(capacity - fullest)} to spare.`
      : `${tile} needs ${bytes(fullest)}, and has ${bytes(capacity)}.`,
  );
}

function showFigures(data) {
  const add = (name, value, detail) => {
    const lines = [element("dd", { className: "value" }, value), element("dd", { className: "detail" }, detail)];
    byId("figures").append(element("div", {}, element("dt", {}, name), ...lines));
  };
  const tiled = "fits" in data;
  const rate = data.seconds > 0 ? `${threeDigits(1 / data.seconds)} runs a second` : "";
  add("Time per run", duration(data.seconds), rate);
  if (tiled) {
    const cycles = scaled(data.cycles, [["billion", 1e9], ["million", 1e6], ["", 1]]);
    add("Cycles", cycles, `at ${threeDigits(data.clock_hertz / 1e9)} GHz, on the device`);
  }
  const fullest = data.devices.reduce((a, b) => (b.peak_bytes > a.peak_bytes ? b : a));
  const where = data.devices.length > 1 ? `, ${fullest.name}` : "";
  add(`Peak memory${where}`, bytes(fullest.peak_bytes), `${bytes(fullest.always_live_bytes)} always live`);
  if (tiled) {
    const { fullest_tile_bytes: used, tile_capacity_bytes: capacity } = data;
    add("Fullest tile", percent(used / capacity), `${bytes(used)} of ${bytes(capacity)}`);
  }
  if ("pipeline_utilisation" in data) {
    add("Pipeline utilisation", percent(data.pipeline_utilisation), "the rest is spent waiting");
  }
  if (data.streaming_bytes) add("Streaming memory", bytes(data.streaming_bytes), "off the device");
  const [longest] = groupSteps(data.steps, (step) => step.op);
  if (!tiled && longest?.seconds) {
    const share = percent(longest.seconds / sum(data.steps, (step) => step.seconds));
    add("Longest op", longest.steps[0].op, `${share} of the time in ops`);
  }
}

// A page that is half drawn must not pass for a whole one.
addEventListener("error", (event) => {
  byId("failure").hidden = false;
  byId("failure").textContent = `Part of this report could not be drawn: ${event.message}`;
});

const report = JSON.parse(byId("data").textContent);
showHeader(report);
showVerdict(report);
showFigures(report);
new Timeline(byId("timeline"), report);
showMemory(byId("memory"), report);
showTiles(byId("tiles"), report);
showOps(byId("ops"), report);
