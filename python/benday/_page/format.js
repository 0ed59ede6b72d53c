// Quantities as people read them.
"use strict";

function threeDigits(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });
}

function scaled(value, units, number = threeDigits) {
  const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return value === 0 ? "0" : `${number(value / size)} ${unit}`.trim();
}

const TIME_UNITS = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];
const BYTE_UNITS = [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["B", 1]];

const duration = (seconds) => scaled(seconds, TIME_UNITS);
const bytes = (count) => scaled(count, BYTE_UNITS);
const whole = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share, digits = 0) => `${(100 * (share || 0)).toFixed(digits)}%`;

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The least of 1, 2 and 5 times a power of ten that is at least `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}

// The kinds of work. Each has a colour of its name in the style sheet.
const KINDS = new Map([
  ["forward", "Forward"],
  ["recompute", "Recompute"],
  ["backward", "Backward"],
  ["accumulate", "Accumulate"],
  ["update", "Update"],
  ["link", "Between devices"],
  ["collective", "Between replicas"],
  ["streaming", "Streaming memory"],
  ["host", "Host transfer"],
]);

const knownKind = (kind) => (KINDS.has(kind) ? kind : "host");
const describeStep = (step) => (step.source ? `${step.op} of ${step.source}` : step.op);
