// What the sections are built from. Strings only ever become text nodes, so a name from a model
// cannot become markup.

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child));
  return node;
}

function swatch(background, className = "") {
  const node = element("i", { className });
  node.style.background = background;
  return node;
}

// Each entry is a background and its meaning.
function fillLegend(section, entries) {
  const items = entries.map(([paint, text, size]) => element("li", {}, swatch(paint, size), text));
  section.querySelector(".legend").replaceChildren(...items);
}

function legendOfKinds(used) {
  return [...KINDS].filter(([kind]) => used.has(kind)).map(([kind, text]) => [`var(--${kind})`, text]);
}

// Buttons of which one is pressed. Calls `choose` at once, with `initial`.
function choices(labels, choose, initial = 0) {
  const press = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    choose(chosen);
  };
  const buttons = labels.map((label, i) => element("button", { onclick: () => press(i) }, label));
  press(initial);
  return element("div", { className: "group", hidden: labels.length < 2 }, ...buttons);
}

// `describe(x, y)` gives the lines for that point of `target`, or null.
function addTip(target, describe) {
  const tip = document.getElementById("tip");
  const show = (event) => {
    const box = target.getBoundingClientRect();
    const lines = describe(event.clientX - box.left, event.clientY - box.top);
    tip.hidden = !lines;
    if (!lines) return;
    const [first, ...rest] = lines.filter((line) => line);
    const details = rest.map((line) => element("div", { className: "detail" }, line));
    tip.replaceChildren(element("div", {}, first), ...details);
    tip.style.left = "0";
    const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
    const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
    tip.style.left = `${clamp(event.clientX + 12, 4, room)}px`;
    tip.style.top = `${event.clientY + (below ? 18 : -8 - tip.offsetHeight)}px`;
  };
  target.addEventListener("pointermove", show);
  target.addEventListener("pointerdown", show);
  target.addEventListener("pointerleave", () => (tip.hidden = true));
}

// Keeps a canvas sharp and in the page's colours. Returns a function that paints it again.
function keepPainted(canvas, heightFor, paint) {
  const repaint = () => {
    const width = canvas.clientWidth;
    const height = heightFor(width);
    canvas.style.height = `${height}px`;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const style = getComputedStyle(canvas);
    const colours = {};
    const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`).trim());
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11.5px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    paint({ pen, width, height, colour });
  };
  addEventListener("resize", repaint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  // By then the rest of the page is there, and the width is final.
  addEventListener("DOMContentLoaded", repaint);
  return repaint;
}

// A name, cut to its cell, above a line of detail.
function named(name, detail) {
  const line = (text, className) => text && element("div", { className, title: text }, text);
  return [line(name, ""), line(detail, "detail")];
}

// `parts` are pairs of a colour's name and an amount.
function bar(parts, full) {
  const node = element("div", { className: "bar" });
  const total = sum(parts, ([, amount]) => amount);
  node.style.width = percent(total / full, 2);
  for (const [name, amount] of parts) {
    const part = node.appendChild(swatch(`var(--${name})`));
    part.style.width = percent(amount / total, 2);
  }
  return node;
}

// A column is a heading, a class and a function from a row to the content of its cell. Rows are
// added on request, as there may be thousands.
function fillTable(holder, columns, rows, firstRows = 10) {
  const cell = (tag, className, content) => element(tag, { className }, ...[content].flat());
  const head = element("tr", {}, ...columns.map(([text, kind]) => cell("th", kind, text)));
  const body = element("tbody");
  const more = element("button", { className: "more", onclick: () => extend(100) });
  const extend = (count) => {
    for (const row of rows.slice(body.rows.length, body.rows.length + count)) {
      body.append(element("tr", {}, ...columns.map(([, kind, of]) => cell("td", kind, of(row)))));
    }
    more.textContent = `Show more (${whole(rows.length - body.rows.length)} left)`;
    more.hidden = body.rows.length === rows.length;
  };
  extend(firstRows);
  const table = element("table", {}, element("thead", {}, head), body);
  holder.replaceChildren(rows.length ? table : element("p", { className: "detail" }, "Nothing."), more);
}
