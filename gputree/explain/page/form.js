"use strict";
// The form for one row. A column's value is undefined until it is given, and MISSING, a level's place among those on the
// page, or a number in the model's own unit: days since 1970 for a date, and microseconds for times.
const MISSING = null, MAX_OPTIONS = 300, MAX_SUGGESTIONS = 50, MAX_OPEN_FIELDS = 16;
const ANY = "any", OTHER = "(another value)", IS_MISSING = "(missing)";
const SECOND = 1e6, DAY = 86400 * SECOND;
const row = new Map(), fields = new Map();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const hasBin = (mask, bin) => Boolean((parseInt(mask[bin >> 2], 16) >> (3 - (bin & 3))) & 1);

// A condition's `test` is a mask of bins in hexadecimal digits, bounds on the ranks of the levels' statistics, or a range.
function admits({ test, takesMissing }, { bins, ranks }, value) {
  if (value === MISSING) return Boolean(takesMissing);
  if (bins) return hasBin(test, bins[value]);
  if (ranks) return test.every(([statistic, rank, isUpper]) => ranks[statistic][value] < rank === Boolean(isUpper));
  const [above, atMost] = test;
  return (above === null || value > Number(above)) && (atMost === null || value <= Number(atMost));
}

// Times are typed as the conditions print them, since a browser's own controls stop at the millisecond.
// Each of these readers gives NaN for text that it cannot read.
function readClock(text, unitsPerSecond = SECOND, hoursBelow = 24) {
  const [, hours, minutes, seconds = 0, fraction = ""] = text.match(/^(\d+):([0-5]\d)(?::([0-5]\d)(?:\.(\d+))?)?$/) ?? [];
  const nDigits = String(unitsPerSecond).length - 1;
  const whole = hours < hoursBelow ? 3600 * hours + 60 * minutes + Number(seconds) : NaN;
  return whole * unitsPerSecond + Number(fraction.padEnd(nDigits, "0").slice(0, nDigits));
}

function readMoment(text, takesZone) {
  const [, day, clock = "0:00", zone, sign, hours = 0, minutes = 0] =
    text.match(/^(\d{4}-\d\d-\d\d)(?:[ T]([\d:.]+))? ?(UTC|Z|([+-])(\d\d):?(\d\d))?$/) ?? [];
  const midnight = new Date(day);
  if (!midnight.toJSON()?.startsWith(day) || (zone && !takesZone)) return NaN;
  return 1000 * midnight + (readClock(clock) - (sign === "-" ? -60 : 60) * (60 * hours + Number(minutes)) * SECOND);
}

function readDuration(text, unitsPerSecond) {
  const [, nanoseconds] = text.match(/^(-?\d+) nanoseconds?$/) ?? [];
  if (nanoseconds) return Math.floor(nanoseconds / (1e9 / unitsPerSecond));
  const [, sign, days = 0, clock = "0:00"] = text.match(/^(-?)(?=\d)(?:(\d+) days?,? ?)?([\d:.]+)?$/) ?? [];
  return sign === undefined ? NaN : (sign ? -1 : 1) * (86400 * days * unitsPerSecond + readClock(clock, unitsPerSecond, Infinity));
}

function readNumber(text) {
  if (/^[+-]?inf$/i.test(text)) return text[0] === "-" ? -Infinity : Infinity;
  return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text) ? Number(text) : NaN;
}

const QUANTITIES = {
  number: { example: "1234.5", read: readNumber },
  date: { example: "2024-01-31", read: (text) => Math.floor(readMoment(text, false) / DAY) },
  datetime: { example: "2024-01-31 18:30:00", read: (text) => readMoment(text, false) },
  instant: { example: "2024-01-31 18:30:00 UTC", read: (text) => readMoment(text, true) },
  time: { example: "18:30:00", read: (text) => readClock(text) },
  duration: { example: "2 days, 3:30:00", read: (text) => readDuration(text, SECOND) },
  fine_duration: { example: "1500 nanoseconds", read: (text) => readDuration(text, 1000 * SECOND) },
};

// Each kind of control gives its elements, and a `read` that returns its value and any note on it.
function typedControl(placeholder, readText) {
  const input = element("input", ""), isMissing = element("input", "");
  Object.assign(input, { placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: false });
  isMissing.type = "checkbox";
  function read() {
    input.disabled = isMissing.checked;
    return isMissing.checked ? [MISSING] : input.value.trim() ? readText(input.value) : [];
  }
  return { parts: [input, element("label", "muted", isMissing, " missing")], read };
}

function quantityControl({ kind, markers }) {
  const { example, read } = QUANTITIES[kind];
  return typedControl(kind === "number" ? "any number" : `like ${example}`, (text) => {
    const value = read(text.trim());
    if (Number.isNaN(value)) return [undefined, `Not used yet. Write it like ${example}.`];
    return markers.map(Number).includes(value) ? [MISSING, "In training, this stood for a missing value."] : [value];
  });
}

function menuControl(choices) {
  const all = [[ANY, undefined], ...choices, [IS_MISSING, MISSING]];
  const menu = element("select", "", ...all.map(([label]) => new Option(label)));
  return { parts: [menu], read: () => [all[menu.selectedIndex][1]] };
}

function fewLevelsControl({ levels, texts, levelType }) {
  // Quotes stay where a level could pass for another, or for one of the menu's own entries.
  const isPlain = (text, level) =>
    levels[level].slice(1, -1) === text && /^\S+( \S+)*$/.test(text) && ![ANY, OTHER, IS_MISSING].includes(text);
  const choices = texts.map((text, level) => [isPlain(text, level) ? text : levels[level], level]);
  const { compare } = new Intl.Collator("en", { numeric: true });
  const numbers = /integer|float|interval/.test(levelType) ? texts.map((text) => readNumber(text.replace(/^[([]|,.*/g, ""))) : [];
  choices.sort(([, one], [, other]) => numbers[one] - numbers[other] || compare(texts[one], texts[other]));
  return menuControl([...choices, [OTHER, MISSING]]);
}

// As in `predict`, a level is found despite outer spaces, the encoding of accents, or how a number or a time is spelled.
function levelKey(text, levelType) {
  if (levelType === "integer") return text.trim().replace(/^\+?(-?)0*(\d+?)(\.0*)?$/, "$1$2");
  if (levelType.startsWith("float")) return levelType === "float32" ? Math.fround(text) : Number(text);
  if (levelType === "time") return readClock(text.trim());
  if (levelType === "datetime" || levelType === "instant") return readMoment(text.trim(), levelType === "instant");
  return text.replace(/^ +| +$/g, "").normalize("NFC");
}

function manyLevelsControl({ texts, levelType }, id) {
  const exact = new Map(texts.map((text, level) => [text, level]));
  const alike = new Map(texts.map((text, level) => [levelKey(text, levelType), level]).reverse());
  alike.delete(NaN);
  const control = typedControl("any; type to choose", (text) => {
    const level = exact.get(text) ?? alike.get(levelKey(text, levelType));
    return level === undefined ? [MISSING, "No rule names this value, so it goes the way of a missing one."] : [level];
  });
  const [input] = control.parts, suggestions = element("datalist", "");
  input.setAttribute("list", (suggestions.id = `${id}-levels`));
  input.onfocus = input.oninput = () => {
    const typed = input.value.trim().toLowerCase(), found = texts.filter((text) => text.toLowerCase().includes(typed));
    found.sort((one, other) => (typed ? one.length - other.length : 0));
    suggestions.replaceChildren(...found.slice(0, MAX_SUGGESTIONS).map((text) => new Option("", text)));
  };
  control.parts.push(suggestions);
  return control;
}

function controlFor(feature, id) {
  if (feature.kind === "boolean") return menuControl([["true", 1], ["false", 0]]);
  if (!feature.levels) return quantityControl(feature);
  return feature.levels.length <= MAX_OPTIONS ? fewLevelsControl(feature) : manyLevelsControl(feature, id);
}

// A field is made once, so that it keeps its value from tree to tree.
function fieldOf(index, feature) {
  if (!fields.has(index)) {
    const id = `column-${index}`, { parts, read } = controlFor(feature, id);
    const label = element("label", "name", feature.name), note = element("span", "note");
    label.htmlFor = parts[0].id = id;
    parts[0].setAttribute("aria-describedby", (note.id = `${id}-note`));
    const field = element("div", "field", label, ...parts, note);
    field.oninput = () => {
      const [value, words = ""] = read();
      value === undefined ? row.delete(index) : row.set(index, value);
      note.textContent = words;
    };
    fields.set(index, field);
  }
  return fields.get(index);
}

function showFields(indices, features) {
  const all = indices.map((index) => fieldOf(index, features[index]));
  const nOpen = all.length > 1.5 * MAX_OPEN_FIELDS ? MAX_OPEN_FIELDS : all.length, more = document.getElementById("more-fields");
  document.getElementById("fields").replaceChildren(...all.slice(0, nOpen));
  more.lastElementChild.replaceChildren(...all.slice(nOpen));
  more.firstElementChild.textContent = `${(all.length - nOpen).toLocaleString("en")} more columns`;
  more.hidden = nOpen === all.length;
}

function focusField(index) {
  const control = document.getElementById(`column-${index}`);
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

function clearFields() {
  for (const field of fields.values()) {
    for (const input of field.querySelectorAll("input")) Object.assign(input, { value: "", checked: false });
    for (const menu of field.querySelectorAll("select")) menu.selectedIndex = 0;
    field.oninput();
  }
}
