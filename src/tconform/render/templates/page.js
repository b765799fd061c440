"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const SYMBOLS = { pass: "✓", wrong: "≠", crash: "✗", inert: "∅", unsupported: "–", error: "!" };
const filters = document.getElementById("filters");
const dialog = document.getElementById("details");
const changes = new Map();
for (const [check, name, device, dtype, kind] of data.changes) {
  const key = JSON.stringify([check, name, device, dtype]);
  changes.set(key, [...(changes.get(key) ?? []), kind]);
}
const changedChecks = new Set(data.changes.map(([check]) => check));

// Strings only ever become text nodes, so nothing from a subject can become markup.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "rect", "line", "text"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2).filter((child) => child));
  return element;
}

// A fold whose content is made when it is first opened.
function fold(summary, content, open = false) {
  const body = make("div", {});
  const element = make("details", {}, make("summary", {}, summary), body);
  const fill = () => body.firstChild || body.append(...[content()].flat(3).filter((child) => child));
  element.addEventListener("toggle", fill);
  if ((element.open = open)) fill();
  return element;
}

const counted = (number, thing) => `${number} ${thing}${number === 1 ? "" : "s"}`;
const titled = (title, ...content) => [make("h3", {}, title), ...content];
const block = (text) => make("pre", { tabindex: 0 }, text);

function plot({ errors, tolerance, axis }) {
  const height = (error) => 100 * Math.min(1, Math.max(0.02, (Math.log10(error) + 8) / 9));
  const step = Math.min(34, 640 / errors.length), right = errors.length * step;
  const bars = errors.map(([label, error], at) => [
    make("rect", { x: at * step, y: 104 - height(error), width: step * 0.8, height: height(error), class: error > tolerance ? "over" : "" }),
    make("text", { x: at * step + 2, y: 118 }, String(label)),
  ]);
  const y = 104 - height(tolerance);
  const said = errors.map(([label, error]) => `${label}: ${error.toExponential(0)}`).join(", ");
  return make("svg", { width: right + 130, height: 122, role: "img", "aria-label": `Error by ${axis}. ${said}` },
    bars, make("line", { x1: 0, x2: right, y1: y, y2: y }),
    make("text", { x: right + 6, y: y + 4 }, `tolerance ${tolerance.toExponential(0)}`));
}

function contrast(numbers) {
  const row = (name, values) => make("tr", {}, make("th", { scope: "row" }, name), values.map((value) => make("td", {}, value)));
  return [
    titled("Expected and actual", make("div", { class: "scrolls", tabindex: 0 }, make("table", {}, row("expected", numbers.expected), row("actual", numbers.actual)))),
    titled(`Error by ${numbers.axis} (log scale)`, plot(numbers)),
  ];
}

function explanation(found) {
  const diff = (text) => make("pre", { tabindex: 0 }, text.split("\n").map((line) =>
    make("span", { class: { "+": "inserted", "-": "deleted" }[line[0]] ?? "" }, `${line}\n`)));
  const suspects = found.suspects.map((suspect, rank) => fold(
    [make("code", {}, `${rank + 1}. ${suspect.function.name}`), make("span", { class: "quiet" }, ` ${suspect.function.file}: ${suspect.evidence}`)],
    () => diff(suspect.diff), rank === 0));
  return [
    titled("The smallest case", make("pre", { class: "words" }, `${found.check}\n${found.words}\nResult: ${found.failure}`)),
    make("p", {}, `Leaves the reference in: ${found.departure}`),
    found.contrast && contrast(found.contrast),
    suspects.length && titled("Suspects", suspects),
    found.reproducer && titled("Reproducer", block(found.reproducer)),
  ].flat(3);
}

function knownIssue(title) {
  const issue = data.issues[title];
  const link = issue?.link.startsWith("https://") && make("a", { href: issue.link, rel: "noreferrer" }, "report");
  return issue && make("p", {}, `Known issue (${issue.kind}): ${title} `, link);
}

function causeRow(cause) {
  const summary = [
    make("strong", { class: cause.blocking ? "blocking" : "" }, `${cause.heading}: `), cause.title,
    make("span", { class: "quiet" }, ` ${counted(cause.checks.length, "check")}; ${cause.families}`),
  ];
  return fold(summary, () => [
    knownIssue(cause.title),
    cause.accepted && make("p", {}, `Accepted: ${cause.accepted}`),
    cause.explanation ? explanation(cause.explanation) : cause.evidence ? block(cause.evidence) : make("p", {}, cause.symptom),
    titled("Checks", block(cause.checks.join("\n"))),
  ], Boolean(cause.evidence));
}

function showFindings() {
  const section = document.getElementById("findings");
  for (const column of data.columns.filter((column) => column.problem)) {
    section.append(make("p", { class: "error" }, `! ${column.problem}`));
  }
  if (data.answer) section.append(make("pre", { class: "words" }, data.answer));
  for (const { title, lines, explanation: found } of data.bisections) {
    section.append(make("h2", {}, title), make("div", {}, lines.map((line) => make("p", {}, line)), found && explanation(found)));
  }
  for (const step of new Set(data.causes.map((cause) => cause.step))) {
    const causes = data.causes.filter((cause) => cause.step === step);
    const others = causes.filter((cause) => !cause.blocking);
    section.append(make("h2", {}, step), ...causes.filter((cause) => cause.blocking).map(causeRow));
    if (others.length) section.append(fold(`${counted(others.length, "other change")}, not blocking`, () => others.map(causeRow)));
  }
}

function showCell(row, column) {
  const [check, family] = data.checks[row];
  const [status, line, issues] = data.cells[column.cells[row]];
  const causes = data.causes.filter((cause) => String(cause.key) === String(column.key) && cause.checks.includes(check));
  const failing = ["wrong", "crash", "inert"].includes(status);
  const commands = ["matrix", ...(failing ? ["repro"] : [])].map((command) => `tconform ${command} ${column.arguments} --family ${family} -k '${check}'`);
  const { python, torch, hardware, substitutions } = column.environment;
  dialog.lastElementChild.replaceChildren(make("div", {},
    make("h2", {}, `${check} on ${column.label}`),
    make("p", {}, make("strong", { class: status }, `${SYMBOLS[status]} ${status}: `), line),
    issues.map(knownIssue),
    titled(failing ? "Run it again, or write a reproducer" : "Run it again", block(commands.join("\n"))),
    make("p", { class: "quiet" }, [`Python ${python}`, `torch ${torch}`, hardware, ...substitutions].join(" · ")),
    causes.map((cause) => make("div", {}, make("h2", {}, `${cause.heading}: ${cause.title}`), cause.explanation && explanation(cause.explanation)))));
  dialog.showModal();
}

function table(rows) {
  const cell = (row, column) => {
    const status = data.cells[column.cells[row]]?.[0];
    if (!status) return make("td", {});
    const kinds = changes.get(JSON.stringify([data.checks[row][0], ...column.key]));
    const title = [status, ...(kinds ?? [])].join(", ");
    return make("td", { class: status + (kinds ? " changed" : ""), tabindex: -1, title, "aria-label": title }, SYMBOLS[status]);
  };
  const body = make("tbody", {}, rows.map((row) => make("tr", {},
    make("th", { scope: "row" }, data.checks[row][0].split("/")[1]), data.columns.map((column) => cell(row, column)))));
  const open = (target) => showCell(rows[target.parentNode.sectionRowIndex], data.columns[target.cellIndex - 1]);
  // One tab stop for the table; the arrow keys move within it.
  body.querySelector("td[tabindex]")?.setAttribute("tabindex", 0);
  body.addEventListener("click", ({ target }) => target.matches("td[tabindex]") && open(target));
  body.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const [down, right] = { ArrowDown: [1, 0], ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] }[key] ?? [];
    if (down !== undefined) body.rows[target.parentNode.sectionRowIndex + down]?.cells[target.cellIndex + right]?.focus();
    else if (key === "Enter" || key === " ") open(target);
    else return;
    event.preventDefault();
  });
  const head = make("tr", {}, make("td", {}), data.columns.map((column) => make("th", { scope: "col" }, column.label)));
  return make("div", { class: "scrolls" }, make("table", { role: "grid" }, make("thead", {}, head), body));
}

function showGrid() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const { family, status, changed } = filters.elements;
  [family.value, status.value, changed.checked] = [wanted.get("family") ?? "", wanted.get("status") ?? "", wanted.has("changed")];
  const statuses = (row) => data.columns.map((column) => data.cells[column.cells[row]]?.[0]);
  const rows = [...data.checks.keys()].filter((row) =>
    (!family.value || data.checks[row][1] === family.value) &&
    (!status.value || statuses(row).includes(status.value)) &&
    (!changed.checked || changedChecks.has(data.checks[row][0])));
  const suiteOf = (row) => data.checks[row][0].split("/")[0];
  const folds = [...new Set(rows.map(suiteOf))].map((suite) => {
    const own = rows.filter((row) => suiteOf(row) === suite);
    const moved = own.filter((row) => changedChecks.has(data.checks[row][0])).length;
    const summary = [make("strong", {}, suite), make("span", { class: "quiet" }, ` ${counted(own.length, "check")}, ${moved} changed`)];
    return fold(summary, () => table(own), rows.length <= 60);
  });
  document.getElementById("grid").replaceChildren(...(folds.length ? folds : ["No check matches."]));
}

const option = (value) => make("option", {}, value);
filters.elements.family.append(...[...new Set(data.checks.map(([, family]) => family))].sort().map(option));
filters.elements.status.append(...Object.keys(SYMBOLS).map(option));
document.getElementById("legend").append(
  ...Object.entries(SYMBOLS).map(([status, symbol]) => make("span", { class: status }, `${symbol} ${status}`)), "boxed: changed");
filters.addEventListener("change", () => {
  location.hash = new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));
});
addEventListener("hashchange", showGrid);
document.getElementById("checks").hidden = !data.checks.length;
showFindings();
showGrid();
