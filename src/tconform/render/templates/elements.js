// The data, and small elements that every part of the page uses.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const STATUSES = {
  pass: ["✓", "the result is right"],
  wrong: ["≠", "it runs, and the result is wrong"],
  crash: ["✗", "it raises, dies or hangs"],
  inert: ["∅", "the plug-in never ran"],
  unsupported: ["–", "the build lacks the feature"],
  error: ["!", "tconform or the machine failed"],
};
// How a change looks, the worst first.
const LOOKS = {
  regression: ["▼", "a change that blocks"],
  removal: ["⊘", "a removal that blocks"],
  fix: ["▲", "a fix"],
  other: ["○", "another change"],
};
const worstLook = (causes) => Object.keys(LOOKS).find((look) => causes.some((cause) => cause.look === look));

// Strings only ever become text nodes, so nothing from a build can become markup.
function make(tag, attributes, ...children) {
  const isDrawn = ["svg", "rect", "line", "text"].includes(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  return filled(element, children);
}

function filled(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// A fold whose content is made when it is first opened.
function fold(summary, content, isOpen = false, onToggle = () => {}) {
  const body = make("div", {});
  const element = make("details", {}, make("summary", { onclick: () => onToggle(!element.open) }, summary), body);
  const fill = () => body.firstChild || filled(body, content());
  element.ontoggle = fill;
  element.open = isOpen;
  if (isOpen) fill();
  return element;
}

function legend(meanings) {
  return Object.entries(meanings).map(([name, [symbol, meaning]]) =>
    make("div", {}, make("dt", { class: name }, name in LOOKS ? symbol : `${symbol} ${name}`), make("dd", {}, meaning)));
}

const counted = (number, thing) => `${number} ${thing}${number === 1 ? "" : "s"}`;
const titled = (title, ...content) => [make("h3", {}, title), content];
const paragraph = (...content) => make("p", {}, content);
const block = (text) => make("pre", { tabindex: 0 }, text);
const distinct = (values) => [...new Set(values)];
