// Users' text enters the page only as text nodes. Nodes and rules are drawn when they are asked for.
const { classes, colours, otherColour, features, trees, firstTree, isEnsemble } = JSON.parse(document.getElementById("data").textContent);
const PAGE_RULES = 10, PRINTED_RULES = 200, OPEN_LEVELS = 3, MAX_FIRST_NODES = 40, MAX_UNFOLDED_AT_ONCE = 1000;
const LEVELS_PER_INDENT = 6; // report.css moves a continued branch back by one less
const find = (selector) => document.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
// No class has these, so that a colour means one thing all over the page.
const DOWN_COLOUR = "#a3b1c2", UP_COLOUR = "#3c4a5c";
let tree, nodes, rules, valueRange, nShown, order = { key: "rows", sign: -1 }, openedForRow = [];

function swatch(colour, share) {
  const made = element("i", "");
  made.style.background = colour;
  if (share !== undefined) made.style.width = `${100 * share}%`;
  return made;
}

// `value` is a mean or a class. `detail` is the mean in words, or pairs of a class and its share.
function readNode([parent, feature, own, merged, nCutOff, rows, value, training, detail, given], index) {
  const readCondition = ([text, takesMissing, test, listsAdmitted]) => ({ feature, text, takesMissing, test, listsAdmitted });
  const condition = readCondition(own);
  return {
    index, parent, feature, condition, nCutOff, rows, value, training, given,
    merged: merged ? readCondition(merged) : condition,
    prediction: nCutOff ? "no answer here" : classes.length ? classes[value] : detail,
    shares: classes.length ? detail : [],
    children: [],
  };
}

// The focus would be lost with the button.
function replaceByText(button, text) {
  const words = element("span", "", text);
  button.replaceWith(words);
  focusOn(words);
}

// A long list of levels ends in a button that shows the rest.
function conditionWords(condition) {
  if (condition.listsAdmitted === undefined) return [condition.text];
  const [, start, more, end] = condition.text.match(/^(.*) and ([\d,]+) more(\}[^}]*)$/s);
  const feature = features[condition.feature], button = element("button", "link", ` and ${more} more`);
  button.onclick = (event) => {
    const listed = feature.levels.filter((_, level) => admits(condition, feature, level) === condition.listsAdmitted);
    replaceByText(button, `, ${listed.slice(-Number(more.replaceAll(",", ""))).join(", ")}`);
    event.stopPropagation();
  };
  return [start, button, end];
}

const barColours = () => [tree.colours[0] ?? DOWN_COLOUR, tree.colours[1] ?? UP_COLOUR];

function bar(node) {
  if (node.nCutOff) return element("span", "bar blank");
  if (classes.length) return element("span", "bar", ...node.shares.map(([label, share]) => swatch(colours[label], share)));
  const [lowest, highest] = valueRange, span = highest / 2 - lowest / 2 || 1;
  const before = swatch("none", (Math.min(node.value, 0) / 2 - lowest / 2) / span);
  const made = element("span", "bar from-zero", before, swatch(barColours()[Number(node.value >= 0)], Math.abs(node.value) / 2 / span));
  made.style.setProperty("--zero", `${(-50 * lowest) / span}%`);
  return made;
}

function legendEntries() {
  const [down, up] = barColours();
  if (tree.step) return [[`lowers ${tree.step}`, down], ["raises it", up]];
  if (!classes.length) return valueRange[0] < 0 ? [["prediction below 0", down], ["above 0", up]] : [["prediction, from 0", up]];
  const coloured = classes.flatMap((label, index) => (colours[index] === otherColour ? [] : [[label, colours[index]]]));
  return coloured.length < classes.length ? [...coloured, ["other classes", otherColour]] : coloured;
}

const cutOffWords = (node) => (node.nCutOff ? element("span", "muted", ` … and splits further, into ${count(node.nCutOff, "node")} not shown`) : "");
const endClass = (node) => (node.nCutOff ? "cut-off" : node.children.length ? "" : "leaf");

function nodeItem(node) {
  const toggle = element(node.children.length ? "button" : "span", "toggle");
  node.line = element(
    "div", `line node ${endClass(node)}`, toggle,
    element("span", "condition", ...conditionWords(node.condition), cutOffWords(node)),
    element("span", "prediction", node.prediction),
    bar(node),
    element("span", "training", node.training),
    node.given && element("span", "given", node.given),
  );
  node.item = element("li", "", node.line);
  markFit(node);
  if (node.children.length) {
    toggle.setAttribute("aria-label", `Branches below ${node.condition.text}`);
    node.line.onclick = () => setOpen(node, !node.isOpen);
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
  node.isOpen = isOpen;
  node.item.classList.toggle("folded", !isOpen);
  node.line.firstChild.setAttribute("aria-expanded", String(isOpen));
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
    length: conditions.length,
    prediction: leaf.value,
    confidence: leaf.shares.find(([label]) => label === leaf.value)?.[1] ?? 0,
    rows: leaf.rows,
  };
}

const testsOf = (rule) => rule.conditions.flatMap((own, index) => [index ? " and " : "", element("span", "test", ...conditionWords(own))]);

function linkTo(node, id, words) {
  return Object.assign(element("a", "", words), { id, href: `#tree=${tree.index}&node=${node.index}` });
}

function ruleRow(rule) {
  const { leaf } = rule;
  return element(
    "tr", endClass(leaf),
    element("td", "", ...testsOf(rule), cutOffWords(leaf)),
    element("td", "prediction", leaf.prediction),
    element("td", "training number", leaf.training),
    leaf.given && element("td", "given number", leaf.given),
    element("td", "", linkTo(leaf, `rule-${leaf.index}`, "Show in tree")),
  );
}

// A branch that is cut off is not counted as a rule.
function rulesInWords() {
  const parts = [[false, "rule"], [true, "unfinished path"]].flatMap(([isCutOff, noun]) => {
    const all = rules.filter(({ leaf }) => Boolean(leaf.nCutOff) === isCutOff);
    const outOf = isRowGiven() ? `${all.filter(({ leaf }) => leaf.fits).length.toLocaleString("en")} of ` : "";
    return all.length ? [outOf + count(all.length, noun)] : [];
  });
  return parts.join(" and ");
}

function showRules(howMany = PAGE_RULES) {
  const found = rules.filter(({ leaf }) => leaf.fits), isLast = ({ leaf }) => Math.sign(leaf.nCutOff);
  found.sort((one, other) => isLast(one) - isLast(other) || order.sign * (one[order.key] - other[order.key]));
  nShown = Math.min(howMany, found.length);
  find("#rules tbody").replaceChildren(...found.slice(0, nShown).map(ruleRow));
  find("#count").textContent = rulesInWords();
  find("#narrowed").hidden = !isRowGiven();
  find("#more").hidden = nShown === found.length;
  find("#shown").textContent = nShown < found.length ? `The first ${nShown.toLocaleString("en")} are shown.` : "";
  for (const button of findAll("#rules th button")) {
    button.dataset.order = button.dataset.key === order.key ? order.sign : 0;
    button.parentNode.removeAttribute("aria-sort");
  }
  find(`#rules [data-key=${order.key}]`).parentNode.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
}

const isRowGiven = () => tree.columns.some((index) => row.has(index));

function markFit(node) {
  node.line.classList.toggle("ruled-out", !node.fits);
  node.line.classList.toggle("reached", node.isReached);
}

// A node fits if no given value speaks against it, and is reached if the given values lead there.
function showRow() {
  let last = nodes[0];
  Object.assign(last, { fits: true, isReached: isRowGiven() });
  for (const node of nodes.slice(1)) {
    const parent = nodes[node.parent], value = row.get(node.feature);
    node.fits = parent.fits && (value === undefined || admits(node.condition, features[node.feature], value));
    node.isReached = parent.isReached && node.fits && value !== undefined;
    if (node.isReached) last = node;
  }
  nodes.filter((node) => node.line).forEach(markFit);
  openedForRow.forEach((node) => setOpen(node, false));
  openedForRow = pathTo(last).filter((node) => node.isReached && node.children.length && !node.isOpen);
  openedForRow.forEach((node) => setOpen(node, true));
  showRules();
  find("#answer").replaceChildren(...(isRowGiven() ? answerAt(last) : []));
  find("#row-links").hidden = !isRowGiven();
  find("#to-path").href = `#tree=${tree.index}&node=${last.index}`;
}

function answerAt(node) {
  if (node.children.length) {
    const { feature } = node.children[0], next = element("button", "link", features[feature].name);
    next.onclick = () => focusField(feature);
    return [element("p", "", `Still possible: ${rulesInWords()}. The tree asks next for `, next, ".")];
  }
  const because = element("p", "", "Its path: ", ...testsOf(ruleOf(node)));
  if (node.nCutOff) return [element("p", "", "The page has no answer for this row: its path goes on below the part of the tree that is shown."), because];
  const answer = element("b", "", node.prediction), name = isEnsemble ? `Tree ${tree.index}` : "The tree";
  const words = tree.step ? [`${name} adds `, answer, ` to ${tree.step}`] : [`${name} ${isEnsemble ? "alone " : ""}predicts `, answer];
  const caution = isEnsemble || tree.step ? " That is one tree's part, and not the model's prediction." : "";
  return [element("p", "", ...words, ` (in training: ${node.training}).${caution}`), because];
}

function showTree(chosen) {
  tree = chosen;
  nodes = tree.nodes.map(readNode);
  tree.columns = [...new Set(nodes.slice(1).map((node) => node.feature))];
  valueRange = [0, 0];
  for (const node of nodes) {
    nodes[node.parent]?.children.push(node);
    node.depth = node.parent < 0 ? 0 : nodes[node.parent].depth + 1;
    if (!classes.length) valueRange = [Math.min(valueRange[0], node.value), Math.max(valueRange[1], node.value)];
  }
  find("#tree").replaceChildren(nodeItem(nodes[0]));
  for (let level = 0; level < OPEN_LEVELS && findAll(".node").length < MAX_FIRST_NODES; level++) unfoldLevel();
  rules = nodes.filter((node) => !node.children.length).map(ruleOf);
  openedForRow = [];
  showFields(tree.columns, features);
  showRow();
  find("#form").hidden = find("#to-form").hidden = !tree.columns.length;
  find("#legend").replaceChildren("Bars: ", ...legendEntries().map(([label, colour]) => element("span", "", swatch(colour), label)));
  for (const own of findAll(".of-tree")) own.textContent = isEnsemble ? ` ${own.dataset.word} ${tree.label.replace("Tree", "tree")}` : "";
  find("#cut-off").hidden = find("#unfinished").hidden = nodes.length === tree.size;
  find("#cut-off").textContent =
    `This tree has ${count(tree.size, "node")}. The page shows the ${nodes.length.toLocaleString("en")} down to level ` +
    `${tree.depth}, and leaves out the ${(tree.size - nodes.length).toLocaleString("en")} below. Branches that go on there have no answer here.`;
}

function focusOn(target) {
  if (!target.matches("a, button, select")) target.tabIndex = -1;
  target.focus({ preventScroll: true });
}

// The address holds the tree, and the node or heading that a link led to, so that Back, a reload and a link all show the
// same. The history holds where the reader was on leaving, since the page's height has changed by the time of Back.
function follow() {
  const state = new URLSearchParams(location.hash.slice(1));
  const chosen = trees.find((own) => String(own.index) === state.get("tree")) ?? trees.find((own) => own.index === firstTree);
  if (chosen !== tree) showTree(chosen);
  if (find("#member")) find("#member").value = tree.index;
  findAll(".on-path").forEach((line) => line.classList.remove("on-path", "chosen"));
  const path = pathTo(nodes[state.get("node")]);
  path.slice(0, -1).forEach((node) => setOpen(node, true));
  path.forEach((node) => node.line.classList.add("on-path"));
  path.at(-1)?.line.classList.add("chosen");
  const target = path.at(-1)?.line ?? document.getElementById(state.get("at"));
  if (history.state) returnTo(history.state);
  else if (target) {
    focusOn(target);
    target.scrollIntoView({ block: path.length ? "center" : "start" });
  }
}

function returnTo(place) {
  order = place.order;
  showRules(Math.max(place.nShown, PAGE_RULES));
  // The form may have ruled that rule out since.
  const target = [document.getElementById(place.id), find("#rules-section")].find((own) => own?.offsetParent);
  focusOn(target);
  scrollBy(0, target.getBoundingClientRect().top - (target.id === place.id ? place.top : 0));
}

function leave(from, hash) {
  const isNew = hash !== location.hash;
  history.replaceState(isNew ? { id: from.id, top: from.getBoundingClientRect().top, nShown, order } : null, "");
  if (isNew) {
    history.scrollRestoration = "manual";
    location.hash = hash;
    history.scrollRestoration = "auto";
  }
  follow();
}

document.onclick = (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  leave(link, link.hash.includes("=") ? link.hash : `#tree=${tree.index}&at=${link.hash.slice(1)}`);
};
find("#deeper").onclick = unfoldLevel;
find("#fold").onclick = () => nodes.filter((node) => node.isOpen).forEach((node) => setOpen(node, false));
find("#form").oninput = showRow;
for (const button of findAll(".clear"))
  button.onclick = () => {
    clearFields();
    showRow();
    // The path has folded, and the button is gone.
    focusOn(button.closest("section"));
    button.closest("section").scrollIntoView();
  };
find("#more").onclick = () => {
  const nBefore = nShown;
  showRules(2 * nShown);
  focusOn(findAll("#rules a")[nBefore]);
};
for (const button of findAll("#rules th button"))
  button.onclick = () => {
    order = { key: button.dataset.key, sign: button.dataset.key === order.key ? -order.sign : -1 };
    showRules();
  };
for (const button of findAll("#columns button"))
  button.onclick = () => replaceByText(button, `, ${features[button.dataset.feature].levels.slice(-button.dataset.more).join(", ")}`);
if (find("#member")) {
  find("#member").append(...trees.map((own) => new Option(own.label, own.index)));
  find("#member").onchange = ({ target }) => leave(target, `#tree=${target.value}`);
}
window.onbeforeprint = () => showRules(Math.max(nShown, PRINTED_RULES));
window.onhashchange = window.onpageshow = follow;
follow();
