// Time by op, by the model's node, and by step of the program.

// Each way to group has a label, a heading, the key of a step, and the text of a group.
const GROUPINGS = [
  ["By op", "Op", (step) => step.op, (steps) => [steps[0].op]],
  [
    "By node",
    "Node of the model",
    (step) => step.source,
    (steps) => [steps[0].source || "(added by Benday)", [...new Set(steps.map((s) => s.op))].join(", ")],
  ],
  ["By shape", "Op and types", (step) => `${step.op} ${step.types}`, ([s]) => [s.op, s.types]],
];

function groupSteps(steps, keyOf) {
  const groups = new Map();
  for (const step of steps) {
    const key = keyOf(step);
    if (!groups.has(key)) groups.set(key, { steps: [], calls: 0, seconds: 0, roles: new Map() });
    const group = groups.get(key);
    const role = knownKind(step.role);
    group.steps.push(step);
    group.calls += step.calls;
    group.seconds += step.seconds;
    group.roles.set(role, (group.roles.get(role) ?? 0) + step.seconds);
  }
  return [...groups.values()].sort((a, b) => b.seconds - a.seconds);
}

function showOps(section, data) {
  const steps = data.steps.filter((step) => step.seconds > 0);
  const total = sum(steps, (step) => step.seconds);
  const filter = section.querySelector("input");
  let grouping;
  const show = () => {
    const [, heading, keyOf, textOf] = grouping;
    const wanted = filter.value.trim().toLowerCase();
    const matches = (step) => `${describeStep(step)} ${step.types}`.toLowerCase().includes(wanted);
    const groups = groupSteps(steps.filter(matches), keyOf);
    const inOrder = (roles) => [...KINDS.keys()].map((role) => [role, roles.get(role) ?? 0]);
    const columns = [
      [heading, "", (group) => named(...textOf(group.steps))],
      ["Calls", "number optional", (group) => whole(group.calls)],
      ["Time", "number", (group) => duration(group.seconds)],
      ["Share", "number", (group) => percent(group.seconds / total, 1)],
      ["", "chart", (group) => bar(inOrder(group.roles), groups[0].seconds)],
    ];
    fillTable(section.querySelector(".table"), columns, groups, 12);
  };
  const choose = (index) => {
    grouping = GROUPINGS[index];
    show();
  };
  filter.addEventListener("input", show);
  section.querySelector(".controls").prepend(choices(GROUPINGS.map(([label]) => label), choose));
  const where = data.devices.length > 1 ? `, summed over ${data.devices.length} devices` : "";
  section.querySelector(".hint").textContent = `${duration(total)} in ${counted(steps.length, "op")}${where}.`;
  fillLegend(section, legendOfKinds(new Set(steps.map((step) => step.role))));
}
