// What each device does over time.

const AXIS_HEIGHT = 22;
const LABEL_WIDTH = 68;
const MAIN_LANE = 34;
const SIDE_LANE = 10;
const ROW_GAP = 8;
const MOST_ZOOM = 1e6;

const endOf = (span) => span.start + span.seconds;

// Spans that overlap, as transfers may with computing, go in further lanes.
function lanesOf(spans, tolerance) {
  const lanes = [[]];
  for (const span of spans.toSorted((a, b) => a.start - b.start || b.seconds - a.seconds)) {
    const isFree = (lane) => !lane.length || endOf(lane.at(-1)) <= span.start + tolerance;
    (lanes.find(isFree) ?? lanes[lanes.push([]) - 1]).push(span);
  }
  return lanes;
}

// Joins the neighbours that are one stage's work on one micro-batch.
function visitsOf(lane) {
  const visits = [];
  let open = null;
  for (const span of lane) {
    if (open?.part === span.part && open.stage === span.stage) {
      open.seconds = endOf(span) - open.start;
    } else {
      open = span.part < 0 ? null : { ...span };
      if (open) visits.push(open);
    }
  }
  return visits;
}

function layOutRows(data, total) {
  let top = AXIS_HEIGHT;
  return data.devices.map((device, index) => {
    const spans = data.timeline.filter((span) => span.device === index);
    const lanes = lanesOf(spans, total * 1e-9);
    const height = MAIN_LANE + (lanes.length - 1) * SIDE_LANE;
    top += height + ROW_GAP;
    return { device, lanes, visits: visitsOf(lanes[0]), top: top - height - ROW_GAP, height };
  });
}

class Timeline {
  constructor(section, data) {
    this.section = section;
    this.data = data;
    this.total = Math.max(data.seconds, largest(data.timeline, endOf)) || 1;
    this.rows = layOutRows(data, this.total);
    this.from = 0;
    this.length = this.total;
    this.selection = null;
    this.canvas = section.querySelector("canvas");
    const height = AXIS_HEIGHT + sum(this.rows, (row) => row.height + ROW_GAP) - ROW_GAP;
    this.repaint = keepPainted(this.canvas, () => height, (surface) => this.paint(surface));
    addTip(this.canvas, (x, y) => this.describe(x, y));
    this.addControls();
    this.addDragging();

    const has = (key) => data.timeline.some((span) => span[key] >= 0);
    section.querySelector(".hint").textContent = [
      has("part") ? "Numbers are micro-batches." : "",
      has("stage") ? "Hatched gaps are the pipeline's bubbles." : "",
      "Drag across a range to zoom in.",
    ].join(" ");
  }

  addControls() {
    const button = (text, label, onclick) => element("button", { ariaLabel: label, onclick }, text);
    const scale = (factor) => () =>
      this.show(this.from + (this.length * (1 - factor)) / 2, this.length * factor);
    const move = (share) => () => this.show(this.from + share * this.length, this.length);
    this.whenZoomed = [
      button("−", "Zoom out", scale(2)),
      button("←", "Earlier", move(-0.5)),
      button("→", "Later", move(0.5)),
      button("Whole run", "Whole run", () => this.show(0, this.total)),
    ];
    const zoom = element("div", { className: "group" }, button("+", "Zoom in", scale(0.5)));
    zoom.append(...this.whenZoomed);
    const keys = [["kind", "By kind"], ["stage", "By stage"], ["part", "By micro-batch"]].filter(
      ([key]) => key === "kind" || this.data.timeline.some((span) => span[key] >= 0),
    );
    const colouring = choices(keys.map(([, label]) => label), (i) => this.colourBy(keys[i][0]));
    this.section.querySelector(".controls").append(colouring, zoom);
  }

  addDragging() {
    const at = (event) => this.timeAt(event.offsetX);
    this.canvas.addEventListener("pointerdown", (event) => {
      this.selection = [at(event), at(event)];
      this.canvas.setPointerCapture(event.pointerId);
    });
    this.canvas.addEventListener("pointermove", (event) => {
      if (!this.selection) return;
      this.selection[1] = at(event);
      this.repaint();
    });
    const finish = (event) => {
      const [first, last] = this.selection?.toSorted((a, b) => a - b) ?? [0, 0];
      this.selection = null;
      if (event.type === "pointerup" && this.xOf(last) - this.xOf(first) > 4) {
        this.show(first, last - first);
      }
      this.repaint();
    };
    this.canvas.addEventListener("pointerup", finish);
    this.canvas.addEventListener("pointercancel", finish);
  }

  colourBy(key) {
    this.key = key;
    const used = new Set(this.data.timeline.map((span) => span[key]));
    const numbered = (number) => [
      `var(--${this.colourOf({ [key]: number })})`,
      number < 0 ? "None" : `${key === "stage" ? "Stage" : "Micro-batch"} ${number}`,
    ];
    const entries =
      key === "kind" ? legendOfKinds(used) : [...used].sort((a, b) => a - b).slice(0, 17).map(numbered);
    const hatching = "repeating-linear-gradient(135deg, var(--always) 0 1px, var(--track) 0 4px)";
    fillLegend(this.section, [...entries, [hatching, "Idle"]]);
    this.show(this.from, this.length);
  }

  colourOf(span) {
    if (this.key === "kind") return knownKind(span.kind);
    const palette = [...KINDS.keys()].slice(0, -1);
    return span[this.key] < 0 ? "host" : palette[span[this.key] % palette.length];
  }

  show(from, length) {
    this.length = clamp(length, this.total / MOST_ZOOM, this.total);
    this.from = clamp(from, 0, this.total - this.length);
    for (const button of this.whenZoomed) button.disabled = this.length === this.total;
    this.repaint();
  }

  xOf(time) {
    return LABEL_WIDTH + ((time - this.from) / this.length) * this.plotWidth;
  }

  timeAt(x) {
    return this.from + clamp((x - LABEL_WIDTH) / this.plotWidth, 0, 1) * this.length;
  }

  // The part of a span that is in view, as its left edge and its width.
  extent(span) {
    const left = Math.max(this.xOf(span.start), LABEL_WIDTH);
    return [left, Math.min(this.xOf(endOf(span)), LABEL_WIDTH + this.plotWidth) - left];
  }

  paint(surface) {
    const { pen, width, height, colour } = surface;
    this.plotWidth = Math.max(width - LABEL_WIDTH, 1);
    this.paintAxis(surface);
    for (const row of this.rows) {
      this.paintTrack(surface, row);
      row.lanes.forEach((lane, index) => {
        const top = row.top + (index ? MAIN_LANE + (index - 1) * SIDE_LANE + 1 : 0);
        this.paintLane(surface, lane, top, index ? SIDE_LANE - 1 : MAIN_LANE);
      });
      this.paintVisits(surface, row);
    }
    if (this.selection) {
      const [first, last] = this.selection.map((time) => this.xOf(time));
      pen.globalAlpha = 0.2;
      pen.fillStyle = colour("ink");
      pen.fillRect(first, AXIS_HEIGHT, last - first, height);
    }
  }

  paintAxis({ pen, width, colour }) {
    const step = roundUp((this.length * 90) / this.plotWidth);
    const [unit, size] =
      TIME_UNITS.find(([, size]) => this.from + this.length >= size) ?? TIME_UNITS.at(-1);
    const digits = Math.max(0, Math.ceil(-Math.log10(step / size) - 1e-6));
    pen.fillStyle = colour("muted");
    for (let tick = Math.ceil(this.from / step); tick * step <= this.from + this.length; tick++) {
      const x = Math.round(this.xOf(tick * step));
      const text = `${((tick * step) / size).toFixed(digits)} ${unit}`;
      pen.fillRect(x, 4, 1, 13);
      if (x + 4 + pen.measureText(text).width < width) pen.fillText(text, x + 4, 11);
    }
  }

  paintTrack({ pen, width, colour }, { device, top, height }) {
    pen.fillStyle = colour("ink");
    pen.fillText(device.name, 0, top + 10, LABEL_WIDTH - 6);
    pen.fillStyle = colour("muted");
    pen.fillText(`${percent(device.busy_seconds / this.total)} busy`, 0, top + 25, LABEL_WIDTH - 6);
    pen.save();
    pen.beginPath();
    pen.rect(LABEL_WIDTH, top, this.plotWidth, MAIN_LANE);
    pen.fillStyle = colour("track");
    pen.fill();
    pen.clip();
    pen.beginPath();
    for (let x = LABEL_WIDTH - height; x < width; x += 6) {
      pen.moveTo(x, top + MAIN_LANE);
      pen.lineTo(x + MAIN_LANE, top);
    }
    pen.globalAlpha = 0.45;
    pen.strokeStyle = colour("always");
    pen.stroke();
    pen.restore();
  }

  // Each column of pixels takes the colour, or the idleness, that fills most of it. Thousands of
  // thin spans would otherwise blend into grey.
  paintLane({ pen, colour }, lane, top, height) {
    const columns = Array.from({ length: Math.ceil(this.plotWidth) }, () => new Map());
    const wide = [];
    for (const span of lane) {
      const [left, width] = this.extent(span);
      if (width <= 0) continue;
      if (width > 5) wide.push(span);
      const [first, last] = [left - LABEL_WIDTH, left - LABEL_WIDTH + width];
      const name = this.colourOf(span);
      for (let x = Math.floor(first); x < Math.min(last, columns.length); x++) {
        const covered = Math.min(last, x + 1) - Math.max(first, x);
        columns[x].set(name, (columns[x].get(name) ?? 0) + covered);
      }
    }
    columns.forEach((shares, x) => {
      if (sum([...shares.values()], (share) => share) < 0.2) return;
      pen.fillStyle = colour([...shares].reduce((a, b) => (b[1] > a[1] ? b : a))[0]);
      pen.fillRect(LABEL_WIDTH + x, top, 1 + (devicePixelRatio % 1 ? 0.5 : 0), height);
    });
    for (const span of wide) {
      // Within a micro-batch, which has the label, a notch marks where each op starts.
      if (span.part < 0) this.paintLabel({ pen, colour }, span, span.name.split(" of ")[0], top, height);
      else this.paintLabel({ pen, colour }, span, "", top + height - 5, 5);
    }
  }

  paintVisits(surface, row) {
    for (const visit of row.visits) {
      if (this.extent(visit)[1] > 5) this.paintLabel(surface, visit, `${visit.part}`, row.top, MAIN_LANE);
    }
  }

  paintLabel({ pen, colour }, span, text, top, height) {
    const [left, width] = this.extent(span);
    pen.fillStyle = colour("card");
    if (span.start > this.from) pen.fillRect(Math.floor(left), top, 1, height);
    const natural = pen.measureText(text).width;
    const needed = Math.min(natural, width - 3);
    if (height < MAIN_LANE || needed < 0.7 * natural) return;
    pen.fillStyle = colour("on-colour");
    pen.fillText(text, left + (width - needed) / 2, top + height / 2 + 1, needed);
  }

  describe(x, y) {
    const row = this.rows.find(({ top, height }) => y >= top && y < top + height);
    if (!row || x < LABEL_WIDTH) return null;
    const below = y - row.top - MAIN_LANE;
    const lane = row.lanes[below < 0 ? 0 : 1 + Math.floor(below / SIDE_LANE)];
    const [from, to] = [this.timeAt(x - 0.5), this.timeAt(x + 0.5)];
    const near = lane.filter((span) => span.start <= to && endOf(span) >= from);
    if (!near.length) return below < 0 ? ["Idle", `${row.device.name}, at ${duration(from)}`] : null;
    const span = near.reduce((a, b) => (b.seconds > a.seconds ? b : a));
    const place = [
      KINDS.get(span.kind) ?? span.kind,
      span.stage >= 0 && `stage ${span.stage}`,
      span.part >= 0 && `micro-batch ${span.part}`,
    ];
    const time = `${duration(span.seconds)}, from ${duration(span.start)}`;
    return [span.name, place.filter((text) => text).join(", "), time];
  }
}
