// Families against builds. Those that were hit hardest come first.

const ROWS_A_BLOCK = 10; // with few builds, several blocks stand side by side
const FEW_BUILDS = 10;

function overviewCell(family, column, causes, failing) {
  const look = worstLook(causes);
  const label = `${family} on ${data.columns[column].label}`;
  if (!look) {
    const title = failing === undefined ? "not run" : `no change; ${counted(failing, "failing check")}`;
    const text = failing === undefined ? "" : data.columns.length > 1 ? "·" : String(failing);
    return make("td", { class: "quiet", title: `${label}: ${title}` }, text);
  }
  const title = `${label}: ${counted(causes.length, "finding")}`;
  function filter() {
    setInView({ family, step: causes[0].step });
    draw();
  }
  return make("td", {}, make("button", { class: look, title, "aria-label": title, tabindex: -1, onclick: filter }, LOOKS[look][0]));
}

function failingChecks(rows) {
  const counts = new Map(rows.map((row) => [familyOf(row), []]));
  for (const row of rows) {
    const own = counts.get(familyOf(row));
    for (const column of allColumns) {
      const status = statusAt(row, column);
      if (status) own[column] = (own[column] ?? 0) + !["pass", "unsupported"].includes(status);
    }
  }
  return counts;
}

function showOverview(causes, rows) {
  const at = causesByPlace(causes, familyOf);
  const failing = failingChecks(rows);
  const weight = (family) => allColumns.reduce((sum, column) =>
    sum + ({ regression: 1e4, removal: 100, fix: 1 }[worstLook(at(family, column))] ?? 0), 0);
  const weights = new Map([...failing.keys()].map((family) => [family, weight(family)]));
  const all = [...weights.keys()].sort().sort((one, other) => weights.get(other) - weights.get(one));
  const isChanged = (family) => allColumns.some((column) => at(family, column).length);
  const families = all.length > ROWS_A_BLOCK && data.columns.length > 1 ? all.filter(isChanged) : all;
  const rest = all.length - families.length;

  const size = data.columns.length > FEW_BUILDS ? families.length : ROWS_A_BLOCK;
  const tables = [];
  for (let start = 0; start < families.length; start += size) {
    const head = data.columns.map(({ label }) => make("th", { scope: "col", title: label }, make("span", {}, shortened(label))));
    const body = families.slice(start, start + size).map((family) => make("tr", {},
      make("th", { scope: "row" }, family === "any" ? "no family" : family),
      allColumns.map((column) => overviewCell(family, column, at(family, column), failing.get(family)[column]))));
    tables.push(make("table", {}, make("thead", {}, make("tr", {}, make("td", {}), head)), make("tbody", {}, body)));
  }
  const key = data.columns.length > 1 ? make("dl", {}, legend(LOOKS)) : make("p", { class: "quiet" }, "Each number counts a family's failing checks.");
  filled(byId("overview"),
    families.length && [make("div", { class: "scrolls", tabindex: 0 }, tables), key],
    rest && make("p", { class: "quiet" }, `Nothing changed in ${rest} of the ${all.length} families.`));
}

const shortened = (label) => (label.length > 20 ? `…${label.slice(-19)}` : label);
