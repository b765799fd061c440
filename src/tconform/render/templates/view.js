// What is filtered and what is open. The address holds all of it.

const checkName = (row) => data.checks[row][0];
const familyOf = (row) => data.checks[row][1];
const suiteOf = (row) => checkName(row).split("/")[0];
const statusAt = (row, column) => data.cells[data.columns[column].cells[row]]?.[0];
const allRows = [...data.checks.keys()];
const allColumns = [...data.columns.keys()];

const CHOICES = {
  family: distinct(allRows.map(familyOf)).sort(),
  step: distinct(data.causes.map((cause) => cause.step)),
  kind: distinct(data.causes.map((cause) => cause.kind)),
  status: Object.keys(STATUSES),
};
const ALLOWED = {
  ...CHOICES,
  changed: ["on"],
  finding: data.causes.map((_, index) => String(index + 1)),
  group: distinct(data.causes.map((cause) => cause.group)),
  suite: distinct(allRows.map(suiteOf)),
  check: allRows.map(checkName),
  build: data.columns.map((column) => column.label),
};
let view = new URLSearchParams();

// Returns the parts of the address that this report knows nothing of.
function readAddress() {
  const entries = [...new URLSearchParams(location.hash.slice(1))];
  const isKnown = ([name, value]) => name === "q" || (Object.hasOwn(ALLOWED, name) && ALLOWED[name].includes(value));
  view = new URLSearchParams(entries.filter(isKnown));
  return entries.filter((entry) => !isKnown(entry)).map((entry) => entry.join("="));
}

function setInView(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value) view.set(name, value);
    else view.delete(name);
  }
  history.replaceState(null, "", `#${view}`);
}

function noteFold(name, value) {
  return (isOpen) => {
    view.delete(name, value);
    if (isOpen) view.append(name, value);
    setInView({});
  };
}

const fits = (name, value) => !view.get(name) || view.get(name) === value;

function isFound(...texts) {
  const words = (view.get("q") ?? "").toLowerCase().split(" ").filter(Boolean);
  const text = words.length ? texts.join(" ").toLowerCase() : "";
  return words.every((word) => text.includes(word));
}

// The causes that pass the filters, each with only those of its examples that do.
function shownCauses() {
  const narrowed = data.causes.map((cause, index) => {
    const words = [cause.title, cause.also, cause.circumstances].join(" ");
    const examples = cause.examples.filter(([row, symptom]) =>
      fits("family", familyOf(row)) &&
      (!view.get("status") || fits("status", statusAt(row, cause.column))) &&
      isFound(words, checkName(row), symptom));
    return { ...cause, number: index + 1, examples };
  });
  return narrowed.filter((cause) => cause.examples.length && fits("step", cause.step) && fits("kind", cause.kind));
}

// The causes at each place, where `placeOf` names the place of a row.
function causesByPlace(causes, placeOf) {
  const found = new Map();
  for (const cause of causes) {
    for (const place of distinct(cause.examples.map(([row]) => `${placeOf(row)} ${cause.column}`))) {
      found.set(place, [...(found.get(place) ?? []), cause]);
    }
  }
  return (place, column) => found.get(`${place} ${column}`) ?? [];
}

function shownRows(causes) {
  const changed = new Set(causes.flatMap((cause) => cause.examples.map(([row]) => row)));
  const isAboutChanges = ["changed", "step", "kind"].some((name) => view.get(name));
  return allRows.filter((row) =>
    changed.has(row) ||
    (!isAboutChanges &&
      fits("family", familyOf(row)) &&
      isFound(checkName(row)) &&
      allColumns.some((column) => fits("status", statusAt(row, column)))));
}
