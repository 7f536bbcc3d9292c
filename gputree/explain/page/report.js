// Users' text enters the page only as text nodes. Nodes and rules are drawn when they are asked for.
const { classes, colours, otherColour, features, trees, firstTree } = JSON.parse(document.getElementById("data").textContent);
const PAGE_RULES = 10, PRINTED_RULES = 200, OPEN_LEVELS = 3, MAX_FIRST_NODES = 40, MAX_UNFOLDED_AT_ONCE = 1000;
const LEVELS_PER_INDENT = 6; // report.css moves a continued branch back by one less
const find = (selector) => document.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
let tree, nodes, rules, valueRange, nShown, order = { key: "rows", sign: -1 };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function swatch(colour, share) {
  const made = element("i", "");
  made.style.background = colour;
  if (share !== undefined) made.style.width = `${100 * share}%`;
  return made;
}

// `value` is a mean or a class. `detail` is the mean in words, or pairs of a class and its share.
function readNode([parent, feature, own, merged, nCutOff, rows, value, training, detail, given], index) {
  const readCondition = ([text, set, isNegated]) => ({ feature, text, set, isNegated });
  const condition = readCondition(own);
  return {
    index, parent, feature, condition, nCutOff, rows, value, training, given,
    merged: merged ? readCondition(merged) : condition,
    prediction: classes.length ? classes[value] : detail,
    shares: classes.length ? detail : [],
    children: [],
  };
}

// A long list of levels ends in a button that shows the rest.
function conditionWords({ feature, text, set, isNegated }) {
  const [, start, more, end] = (set && text.match(/^(.*) and ([\d,]+) more(\}[^}]*)$/s)) || [];
  if (!more) return [text];
  const { levels } = features[feature], button = element("button", "link", ` and ${more} more`);
  button.onclick = (event) => {
    const listed = levels.filter((_, level) => admits(set, features[feature], level) !== isNegated);
    button.replaceWith(`, ${listed.slice(-Number(more.replaceAll(",", ""))).join(", ")}`);
    event.stopPropagation();
  };
  return [start, button, end];
}

function bar(node) {
  if (classes.length) return element("span", "bar", ...node.shares.map(([label, share]) => swatch(colours[label], share)));
  const [lowest, highest] = valueRange, span = highest / 2 - lowest / 2 || 1;
  const before = swatch("none", (Math.min(node.value, 0) / 2 - lowest / 2) / span);
  return element("span", "bar", before, swatch(node.value < 0 ? "#e69f00" : "#0072b2", Math.abs(node.value) / 2 / span));
}

const cutOffWords = (node) => (node.nCutOff ? ` (splits further, into ${count(node.nCutOff, "node")} not shown)` : "");

function nodeItem(node) {
  const toggle = element(node.children.length ? "button" : "span", "toggle");
  const line = element(
    "div", "line node", toggle,
    element("span", "condition", ...conditionWords(node.condition), cutOffWords(node)),
    element("span", "prediction", node.prediction),
    bar(node),
    element("span", "training", node.training),
    node.given && element("span", "given", node.given),
  );
  node.item = element("li", "", line);
  if (node.children.length) {
    toggle.setAttribute("aria-label", `Branches below ${node.condition.text}`);
    line.onclick = () => setOpen(node, node.item.classList.contains("folded"));
    setOpen(node, false);
  }
  return node.item;
}

function setOpen(node, isOpen) {
  if (isOpen && node.item.children.length === 1) {
    const branches = element("ul", (node.depth + 1) % LEVELS_PER_INDENT ? "" : "continued", ...node.children.map(nodeItem));
    branches.dataset.caption = `Level ${node.depth + 1}, continuing the line above`;
    node.item.append(branches);
  }
  node.item.classList.toggle("folded", !isOpen);
  node.item.querySelector(".toggle").setAttribute("aria-expanded", String(isOpen));
}

function unfoldLevel() {
  const folded = findAll("#tree .folded > .node").filter((line) => line.offsetParent);
  folded.slice(0, MAX_UNFOLDED_AT_ONCE).forEach((line) => line.click());
}

function pathTo(node) {
  const path = [];
  for (; node; node = nodes[node.parent]) path.push(node);
  return path.reverse();
}

function ruleOf(leaf) {
  // The lowest condition on a feature holds the higher ones.
  const byFeature = new Map(pathTo(leaf).slice(1).map((node) => [node.feature, node.merged]));
  const conditions = byFeature.size ? [...byFeature.values()] : [leaf.condition];
  return {
    leaf,
    conditions,
    cells: [leaf.prediction, leaf.training, leaf.given, cutOffWords(leaf)],
    length: conditions.length,
    prediction: leaf.value,
    confidence: leaf.shares.find(([label]) => label === leaf.value)?.[1] ?? 0,
    rows: leaf.rows,
  };
}

function ruleRow({ leaf, conditions, cells: [prediction, training, given, cutOff] }) {
  const tests = conditions.flatMap((own, index) => [index ? " and " : "", element("span", "test", ...conditionWords(own))]);
  const link = element("a", "", "Show in tree");
  link.href = `#tree=${tree.index}&node=${leaf.index}`;
  link.addEventListener("click", () => location.hash === link.hash && follow());
  return element(
    "tr", "",
    element("td", "", ...tests, cutOff && element("span", "muted", cutOff)),
    element("td", "prediction", prediction),
    element("td", "training number", training),
    given && element("td", "given number", given),
    element("td", "", link),
  );
}

function showRules(howMany = PAGE_RULES) {
  const found = rules.filter(ruleFilter(find("#search").value, features));
  found.sort((one, other) => order.sign * (one[order.key] - other[order.key]));
  nShown = Math.min(howMany, found.length);
  find("#rules tbody").replaceChildren(...found.slice(0, nShown).map(ruleRow));
  const outOf = found.length < rules.length ? `${found.length.toLocaleString("en")} of ` : "";
  find("#count").textContent = outOf + count(rules.length, "rule");
  find("#more").hidden = nShown === found.length;
  find("#shown").textContent = nShown < found.length ? `The first ${nShown.toLocaleString("en")} are shown.` : "";
  for (const button of findAll("#rules th button")) {
    button.dataset.order = button.dataset.key === order.key ? order.sign : 0;
    button.parentNode.removeAttribute("aria-sort");
  }
  find(`#rules [data-key=${order.key}]`).parentNode.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
}

function showTree(chosen) {
  tree = chosen;
  nodes = tree.nodes.map(readNode);
  valueRange = [0, 0];
  for (const node of nodes) {
    nodes[node.parent]?.children.push(node);
    node.depth = node.parent < 0 ? 0 : nodes[node.parent].depth + 1;
    if (!classes.length) valueRange = [Math.min(valueRange[0], node.value), Math.max(valueRange[1], node.value)];
  }
  find("#tree").replaceChildren(nodeItem(nodes[0]));
  for (let level = 0; level < OPEN_LEVELS && findAll(".node").length < MAX_FIRST_NODES; level++) unfoldLevel();
  rules = nodes.filter((node) => !node.children.length).map(ruleOf);
  showRules();
  find("#rules-of").textContent = find("#member") ? ` of ${tree.label.replace("Tree", "tree")}` : "";
  find("#cut-off").hidden = nodes.length === tree.size;
  find("#cut-off").textContent =
    `This tree has ${count(tree.size, "node")}. The page shows the ${nodes.length.toLocaleString("en")} down to level ` +
    `${tree.depth}, and leaves out the ${(tree.size - nodes.length).toLocaleString("en")} below. Branches that go on say so.`;
}

// The address holds the chosen tree and node, so that Back, a reload and a link all show the same.
function follow() {
  const state = new URLSearchParams(location.hash.slice(1));
  const chosen = trees.find((own) => String(own.index) === state.get("tree")) ?? trees.find((own) => own.index === firstTree);
  if (chosen !== tree) showTree(chosen);
  if (find("#member")) find("#member").value = tree.index;
  findAll(".on-path").forEach((line) => line.classList.remove("on-path", "chosen"));
  const path = pathTo(nodes[state.get("node")]);
  path.slice(0, -1).forEach((node) => setOpen(node, true));
  path.forEach((node) => node.item.firstChild.classList.add("on-path"));
  const line = path.at(-1)?.item.firstChild;
  if (!line) return;
  line.classList.add("chosen");
  line.tabIndex = -1;
  line.focus({ preventScroll: true });
  line.scrollIntoView({ block: "center" });
}

const coloured = classes.flatMap((label, index) => (colours[index] === otherColour ? [] : [[label, colours[index]]]));
if (coloured.length < classes.length) coloured.push(["other classes", otherColour]);
find("#legend").append(...coloured.map(([label, colour]) => element("span", "", swatch(colour), label)));
find("#deeper").onclick = unfoldLevel;
find("#fold").onclick = () => find("#tree").replaceChildren(nodeItem(nodes[0]));
find("#search").oninput = () => showRules();
find("#more").onclick = () => showRules(2 * nShown);
for (const button of findAll("#rules th button"))
  button.onclick = () => {
    order = { key: button.dataset.key, sign: button.dataset.key === order.key ? -order.sign : -1 };
    showRules();
  };
for (const button of findAll("#columns button"))
  button.onclick = () => button.replaceWith(`, ${features[button.dataset.feature].levels.slice(-button.dataset.more).join(", ")}`);
for (const link of findAll("nav a"))
  link.onclick = (event) => {
    event.preventDefault();
    find(link.hash).scrollIntoView();
  };
if (find("#member")) {
  find("#member").append(...trees.map((own) => new Option(own.label, own.index)));
  find("#member").onchange = (event) => {
    location.hash = `tree=${event.target.value}`;
    follow();
  };
}
window.onbeforeprint = () => showRules(Math.max(nShown, PRINTED_RULES));
window.onhashchange = window.onpageshow = follow;
follow();
