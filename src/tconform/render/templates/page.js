// Draw the page for the view, and keep the two in step.

const filters = byId("filters");

function draw() {
  for (const field of filters.elements) {
    if (field.type === "checkbox") field.checked = view.has(field.name);
    else field.value = view.get(field.name) ?? "";
  }
  const causes = shownCauses();
  const rows = shownRows(causes);
  showOverview(causes, rows);
  showFindings(causes);
  showGrid(causes, rows);
}

// Redraw so that the section being read stays where it is on the screen.
function drawInPlace() {
  const sections = [...document.querySelectorAll("section")];
  const reading = scrollY && sections.find((section) => section.getBoundingClientRect().bottom > innerHeight / 2);
  const top = reading && reading.getBoundingClientRect().top;
  draw();
  if (reading) {
    const { top: now, height } = reading.getBoundingClientRect();
    scrollBy(0, now - Math.max(top, innerHeight / 2 - height));
  }
}

function followAddress() {
  const unknown = readAddress();
  byId("notice").hidden = !unknown.length;
  byId("notice").textContent = `This report has no ${unknown.join(" and no ")}, so that part of the address is ignored.`;
  draw();
  const [row, column] = ["check", "build"].map((name) => ALLOWED[name].indexOf(view.get(name)));
  if (row >= 0 && column >= 0 && statusAt(row, column)) showCell(row, column);
  byId(`finding-${view.get("finding")}`)?.scrollIntoView();
}

for (const [name, values] of Object.entries(CHOICES)) {
  filters.elements[name].append(...values.map((value) => make("option", {}, value)));
}
filters.oninput = ({ target }) => {
  setInView({ [target.name]: target.type === "checkbox" ? target.checked && "on" : target.value });
  drawInPlace();
};
filters.onsubmit = (event) => event.preventDefault();
filters.hidden = byId("checks").hidden = !data.checks.length;
byId("details").onclose = () => setInView({ check: "", build: "" });
filled(byId("statuses"), legend(STATUSES), legend(LOOKS));
onhashchange = followAddress;
showAnswer();
followAddress();
