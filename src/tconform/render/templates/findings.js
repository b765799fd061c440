// The findings, the most harmful first, each with its explanation.

const MOST_LISTED = 12;

function chart({ errors, tolerance, axis }) {
  const height = (error) => 100 * Math.min(1, Math.max(0.02, (Math.log10(error) + 8) / 9));
  const step = Math.min(34, 420 / errors.length);
  const right = errors.length * step;
  const bars = errors.map(([label, error], at) => [
    make("rect", { x: at * step, y: 104 - height(error), width: step * 0.8, height: height(error), class: error > tolerance ? "over" : "" }),
    make("text", { x: at * step + 2, y: 118 }, String(label)),
  ]);
  const y = 104 - height(tolerance);
  const said = errors.map(([label, error]) => `${label}: ${error.toExponential(0)}`).join(", ");
  return make("svg", { viewBox: `0 0 ${right + 100} 122`, width: right + 100, role: "img", "aria-label": `Error by ${axis}. ${said}` },
    bars,
    make("line", { x1: 0, x2: right, y1: y, y2: y }),
    make("text", { x: right + 6, y: y + 4 }, `tolerance ${tolerance.toExponential(0)}`));
}

function contrast(numbers) {
  const row = (name, values) => make("tr", {}, make("th", { scope: "row" }, name), values.map((value) => make("td", {}, value)));
  const table = make("table", {}, row("expected", numbers.expected), row("actual", numbers.actual));
  return [
    titled("Expected and actual", make("div", { class: "scrolls", tabindex: 0 }, table)),
    titled(`Error by ${numbers.axis} (log scale)`, chart(numbers)),
  ];
}

function reproducer({ reproducer: script, file }) {
  const text = block(script);
  async function copy({ target }) {
    getSelection().selectAllChildren(text);
    await navigator.clipboard?.writeText(script);
    target.textContent = navigator.clipboard ? "Copied" : "Selected";
  }
  const href = `data:text/x-python;charset=utf-8,${encodeURIComponent(script)}`;
  const buttons = paragraph(make("button", { onclick: copy }, "Copy"), " ", make("a", { class: "button", href, download: file }, "Download"));
  return titled("Reproducer", buttons, text);
}

function suspect({ function: { name, file }, evidence, diff, cures }) {
  const line = (text) => make("span", { class: { "+": "fix", "-": "regression" }[text[0]] ?? "" }, `${text}\n`);
  const summary = [make("code", {}, name), make("span", { class: "quiet" }, ` ${file}: ${evidence}`)];
  return fold(summary, () => block(diff.split("\n").map(line)), cures);
}

function explanation(found) {
  const culprit = found.suspects.find(({ cures }) => cures);
  const others = found.suspects.filter((one) => one !== culprit);
  return [
    found.reproducer && reproducer(found),
    titled(`The smallest case, of ${found.family}`, make("pre", { class: "words" }, `${found.words}\nResult: ${found.failure}`)),
    paragraph(found.departure),
    found.contrast && contrast(found.contrast),
    culprit && titled("Culprit", suspect(culprit)),
    others.length && fold(`${counted(others.length, "changed function")} that ran, and may be innocent`, () => others.map(suspect)),
  ];
}

function knownIssue(title) {
  const issue = Object.hasOwn(data.issues, title) && data.issues[title];
  const link = issue && issue.link.startsWith("https://") && make("a", { href: issue.link, rel: "noreferrer" }, "report");
  return issue && paragraph(`Known issue (${issue.kind}): ${title} `, link);
}

function findingBody(cause) {
  const [row, symptom] = cause.examples.find(([own]) => own === cause.example) ?? cause.examples[0];
  const checks = () => block(cause.examples.map(([own, said]) => `${checkName(own)}: ${said}`).join("\n"));
  return [
    cause.evidence ? block(cause.evidence) : paragraph(make("code", {}, checkName(row)), `: ${symptom || cause.symptom}`),
    make("p", { class: "quiet" }, `${cause.step}: ${cause.heading}`),
    cause.also.map((title) => paragraph(`Also: ${title}`)),
    knownIssue(cause.title),
    cause.accepted && paragraph(`Accepted: ${cause.accepted}`),
    cause.blame.map((line) => make("pre", { class: "words" }, line)),
    cause.explanation && explanation(cause.explanation),
    fold(counted(cause.examples.length, "check"), checks),
  ];
}

function finding(cause) {
  const number = String(cause.number);
  const about = [CHOICES.step.length > 1 && cause.step, !cause.evidence && cause.circumstances].filter(Boolean).join(" · ");
  const summary = [
    make("span", { class: `mark ${cause.look}` }, `${LOOKS[cause.look][0]} ${number}`),
    cause.title,
    make("span", { class: "quiet" }, ` ${about}`),
  ];
  const element = fold(summary, () => findingBody(cause), view.has("finding", number) || Boolean(cause.evidence), noteFold("finding", number));
  element.id = `finding-${number}`;
  return element;
}

function group(name, causes) {
  const listed = causes.slice(0, ["regression", "removal"].includes(causes[0].look) || data.causes.length <= MOST_LISTED ? MOST_LISTED : 0);
  const rest = causes.slice(listed.length);
  const isOpen = view.has("group", name) || rest.some((cause) => view.has("finding", String(cause.number)));
  return [
    make("h2", {}, `${name} (${causes.length})`),
    listed.map(finding),
    rest.length && fold(`Show ${rest.length}${listed.length ? " more" : ""}`, () => rest.map(finding), isOpen, noteFold("group", name)),
  ];
}

function showFindings(causes) {
  const groups = distinct(causes.map((cause) => cause.group));
  const none = data.causes.length && !causes.length && paragraph("No finding matches.");
  filled(byId("findings"), none, groups.map((name) => group(name, causes.filter((cause) => cause.group === name))));
}

// A line of an answer is Markdown, with at most bold text and code in it.
function answerLine(line) {
  const parts = line.replace(/^ *- /, "").split(/(``+ .*? ``+|`[^`]*`|\*\*.*?\*\*)/).map((part) => {
    if (part.startsWith("`")) return make("code", {}, part.replace(/^`+ ?| ?`+$/g, ""));
    const text = part.replace(/\\(.)/g, "$1");
    return part.startsWith("**") ? make("strong", {}, text.slice(2, -2)) : text;
  });
  return make("li", { class: line.startsWith(" ") ? "quiet inner" : "" }, parts);
}

function showAnswer() {
  filled(byId("answer"),
    data.columns.map(({ problem }) => problem && make("p", { class: "error" }, `! ${problem}`)),
    data.answer && make("ul", {}, data.answer.map(answerLine)),
    data.bisections.map(({ title, lines, explanation: found }) =>
      [make("h2", {}, title), lines.map((line) => paragraph(line)), found && explanation(found)]));
}
