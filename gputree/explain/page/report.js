"use strict";
// Users' text enters the page only through textContent. Nodes and rules are drawn when they are asked for.
const { classes, colours, otherColour, trees } = JSON.parse(document.getElementById("data").textContent);
const PAGE_RULES = 10, OPEN_LEVELS = 3, MAX_FIRST_NODES = 40, MAX_UNFOLDED_AT_ONCE = 1000;
const find = (selector) => document.querySelector(selector);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
let nodes, rules, valueRange, nShown, order = { key: "rows", sign: -1 };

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

// `value` is a mean, or pairs of a class and its share with the largest first. `note` is it in words.
function readNode([parent, feature, condition, merged, rows, splits, value, note]) {
  const prediction = classes.length ? classes[value[0][0]] : note;
  return { parent, feature, condition, merged, rows, splits, value, note, prediction, children: [] };
}

function bar(node) {
  if (classes.length) {
    const inOrder = [...node.value].sort((one, other) => one[0] - other[0]);
    return element("span", "bar", ...inOrder.map(([label, share]) => swatch(colours[label], share)));
  }
  const [lowest, highest] = valueRange, span = highest / 2 - lowest / 2 || 1;
  const before = swatch("none", (Math.min(node.value, 0) / 2 - lowest / 2) / span);
  return element("span", "bar", before, swatch(node.value < 0 ? "#e69f00" : "#0072b2", Math.abs(node.value) / 2 / span));
}

function nodeItem(node) {
  const isCut = node.splits && !node.children.length;
  const basis = !node.rows ? "no training rows" : `${classes.length ? `${node.note} of ` : ""}${count(node.rows, "row")}`;
  const line = element(
    node.children.length ? "button" : "div",
    "node",
    element("span", "condition", node.condition + (isCut ? " … splits further" : "")),
    element("b", "", node.prediction),
    bar(node),
    element("span", "muted", basis),
  );
  const item = element("li", "", line);
  if (node.children.length) {
    line.setAttribute("aria-expanded", "false");
    line.onclick = () => {
      if (!line.nextSibling) item.append(element("ul", "", ...node.children.map(nodeItem)));
      line.setAttribute("aria-expanded", String(line.getAttribute("aria-expanded") === "false"));
    };
  }
  return item;
}

function unfoldLevel() {
  const folded = [...document.querySelectorAll('#tree [aria-expanded="false"]')].filter((line) => line.offsetParent);
  folded.slice(0, MAX_UNFOLDED_AT_ONCE).forEach((line) => line.click());
}

function ruleOf(leaf) {
  // The lowest condition on a feature holds the higher ones.
  const byFeature = new Map();
  for (let node = leaf; node.parent >= 0; node = nodes[node.parent]) {
    const lowest = byFeature.get(node.feature) ?? (node.merged || node.condition);
    byFeature.delete(node.feature);
    byFeature.set(node.feature, lowest);
  }
  const conditions = byFeature.size ? [...byFeature.values()].reverse() : [leaf.condition];
  return {
    leaf,
    conditions,
    text: `${conditions.join(" ")} ${leaf.prediction}`.toLowerCase(),
    length: conditions.length,
    prediction: classes.length ? leaf.value[0][0] : leaf.value,
    confidence: classes.length ? leaf.value[0][1] : 0,
    rows: leaf.rows,
  };
}

function ruleRow({ leaf, conditions }) {
  const tests = conditions.flatMap((words, index) => [index ? " and " : "", element("span", "test", words)]);
  const cells = [element("td", "", ...tests), element("td", "", leaf.prediction + (leaf.splits ? " (splits further)" : ""))];
  if (classes.length) cells.push(element("td", "number", leaf.note));
  return element("tr", "", ...cells, element("td", "number", leaf.rows.toLocaleString("en")));
}

function showRules(howMany = PAGE_RULES) {
  const words = find("#search").value.toLowerCase().split(/\s+/);
  const found = rules.filter((rule) => words.every((word) => rule.text.includes(word)));
  found.sort((one, other) => order.sign * (one[order.key] - other[order.key]));
  nShown = Math.min(howMany, found.length);
  find("#rules tbody").replaceChildren(...found.slice(0, nShown).map(ruleRow));
  const outOf = found.length < rules.length ? `${found.length.toLocaleString("en")} of ` : "";
  find("#count").textContent = outOf + count(rules.length, "rule");
  find("#more").hidden = nShown === found.length;
  for (const heading of document.querySelectorAll("#rules th"))
    heading.setAttribute("aria-sort", heading.dataset.key !== order.key ? "none" : order.sign > 0 ? "ascending" : "descending");
}

function showTree(index) {
  nodes = trees[index].nodes.map(readNode);
  valueRange = [0, 0];
  for (const node of nodes) {
    nodes[node.parent]?.children.push(node);
    if (!classes.length) valueRange = [Math.min(valueRange[0], node.value), Math.max(valueRange[1], node.value)];
  }
  find("#tree").replaceChildren(nodeItem(nodes[0]));
  for (let level = 0; level < OPEN_LEVELS && document.querySelectorAll(".node").length < MAX_FIRST_NODES; level++) unfoldLevel();
  rules = nodes.filter((node) => !node.children.length).map(ruleOf);
  showRules();
}

const coloured = classes.flatMap((label, index) => (colours[index] === otherColour ? [] : [[label, colours[index]]]));
if (coloured.length < classes.length) coloured.push(["other classes", otherColour]);
find("#legend").append(...coloured.flatMap(([label, colour]) => [swatch(colour), label]));
find("#deeper").onclick = unfoldLevel;
find("#fold").onclick = () => find("#tree").replaceChildren(nodeItem(nodes[0]));
find("#search").oninput = () => showRules();
find("#more").onclick = () => showRules(2 * nShown);
for (const heading of document.querySelectorAll("#rules th"))
  heading.onclick = () => {
    order = { key: heading.dataset.key, sign: heading.dataset.key === order.key ? -order.sign : -1 };
    showRules();
  };
if (find("#member")) {
  find("#member").append(...trees.map((tree) => element("option", "", tree.label)));
  find("#member").onchange = (event) => showTree(event.target.selectedIndex);
}
showTree(0);
