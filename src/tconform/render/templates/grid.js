// Each check on each build, in one table for each suite.

const MOST_ROWS_UNFOLDED = 60;
const ARROWS = { ArrowDown: [1, 0], ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowLeft: [0, -1] };

function showCell(row, column) {
  const { label, cells, environment, arguments: given } = data.columns[column];
  const [status, line, issues] = data.cells[cells[row]];
  const causes = data.causes
    .map((cause, index) => ({ ...cause, number: index + 1, examples: cause.examples.filter(([own]) => own === row) }))
    .filter((cause) => cause.column === column && cause.examples.length);
  const fails = ["wrong", "crash", "inert"].includes(status);
  const family = familyOf(row) === "any" ? "" : ` --family ${familyOf(row)}`;
  const commands = ["matrix", ...(fails ? ["repro"] : [])].map((name) => `tconform ${name} ${given}${family} -k '${checkName(row)}'`);
  const { python, torch, hardware, substitutions } = environment;
  filled(byId("details").lastElementChild,
    make("h2", {}, `${checkName(row)} on ${label}`),
    causes.map((cause) => [make("h2", { class: cause.look }, `${LOOKS[cause.look][0]} ${cause.number} ${cause.title}`), findingBody(cause)]),
    titled("The check as a whole", paragraph(make("strong", { class: status }, `${STATUSES[status][0]} ${status}: `), line)),
    issues.map(knownIssue),
    titled(fails ? "Run it again, or write a reproducer" : "Run it again", block(commands.join("\n"))),
    make("p", { class: "quiet" }, [`Python ${python}`, `torch ${torch}`, hardware, ...substitutions].join(" · ")));
  setInView({ check: checkName(row), build: label });
  byId("details").showModal();
}

function gridCell(status, causes) {
  if (!status) return make("td", {});
  const look = worstLook(causes);
  const title = [status, ...distinct(causes.map((cause) => cause.kind))].join(", ");
  const attributes = { class: look ? `changed ${look}` : status, tabindex: -1, title, "aria-label": title };
  return make("td", attributes, look ? LOOKS[look][0] : STATUSES[status][0]);
}

function table(rows, at) {
  const body = make("tbody", {}, rows.map((row) => make("tr", {},
    make("th", { scope: "row" }, checkName(row).split("/")[1]),
    allColumns.map((column) => gridCell(statusAt(row, column), at(row, column))))));
  const open = (cell) => showCell(rows[cell.parentNode.sectionRowIndex], cell.cellIndex - 1);
  // One tab stop for the table; the arrow keys move within it.
  body.querySelector("td[tabindex]")?.setAttribute("tabindex", 0);
  body.onclick = ({ target }) => { if (target.matches("td[tabindex]")) open(target); };
  body.onkeydown = (event) => {
    const { target, key } = event;
    const [down, right] = ARROWS[key] ?? [];
    if (key in ARROWS) body.rows[target.parentNode.sectionRowIndex + down]?.cells[target.cellIndex + right]?.focus();
    else if (key === "Enter" || key === " ") open(target);
    else return;
    event.preventDefault();
  };
  const head = data.columns.map(({ label }) => make("th", { scope: "col", title: label }, shortened(label)));
  return make("div", { class: "scrolls" }, make("table", { role: "grid" }, make("thead", {}, make("tr", {}, make("td", {}), head)), body));
}

function showGrid(causes, rows) {
  const at = causesByPlace(causes, (row) => row);
  const changed = new Set(causes.flatMap((cause) => cause.examples.map(([row]) => row)));
  const folds = distinct(rows.map(suiteOf)).map((suite) => {
    const own = rows.filter((row) => suiteOf(row) === suite);
    const about = ` ${counted(own.length, "check")}, ${own.filter((row) => changed.has(row)).length} changed`;
    const isOpen = view.has("suite", suite) || rows.length <= MOST_ROWS_UNFOLDED;
    return fold([make("strong", {}, suite), make("span", { class: "quiet" }, about)], () => table(own, at), isOpen, noteFold("suite", suite));
  });
  filled(byId("grid"), folds.length ? folds : "No check matches.");
}
