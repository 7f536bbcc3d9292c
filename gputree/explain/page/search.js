"use strict";
// A search is a list of terms, each of which one cell of a rule must hold. A term is a word, a comparison such as
// "age > 30", or a negation. None of them finds its opposite.
const OPERATORS = new Set(["<", "<=", ">", ">=", "=", "is"]), NEGATIONS = new Set(["not", "non", "never"]);
const WORD = /[<>]=?|=|[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]|(?:(?<![\p{L}\p{N}])-)?\p{N}+(?:[.,]\p{N}+)*%?|[\p{L}\p{M}]+|\p{S}/gu;

function wordsOf(text) {
  const plain = text.normalize("NFC").toLowerCase().replaceAll("≤", "<=").replaceAll("≥", ">=").replace(/!=|<>|≠/g, " not ");
  return (plain.match(WORD) ?? []).map((word) => word.replaceAll(",", ""));
}

// Each term is {phrase, also}: words that stand together, and for a negation others anywhere in the same cell.
function termsOf(query) {
  const terms = [];
  let joins = false, negation = null;
  for (const word of wordsOf(query)) {
    if (word === "and") [joins, negation] = [false, null];
    else if (negation) negation.also.push(word);
    else {
      if (!terms.length || !(joins || OPERATORS.has(word))) terms.push({ phrase: [], also: [] });
      terms.at(-1).phrase.push(word);
      joins = OPERATORS.has(word);
      if (NEGATIONS.has(word)) negation = terms.at(-1);
    }
  }
  return terms;
}

// A word may be unfinished, but 3 is not 30.
const startsLike = (word, typed) => word === typed || (/^\p{L}/u.test(typed) && word?.startsWith(typed));

function holds(words, { phrase, also }) {
  const isAt = (start) => !NEGATIONS.has(words[start - 1]) && phrase.every((typed, index) => startsLike(words[start + index], typed));
  return words.some((_, start) => isAt(start)) && also.every((typed) => words.some((word) => startsLike(word, typed)));
}

const isNegation = (term) => NEGATIONS.has(term.phrase.at(-1));
const hasBin = (mask, bin) => (parseInt(mask[bin >> 2], 16) >> (3 - (bin & 3))) & 1;

// A condition's `set` is a mask of bins in hexadecimal digits, or bounds on the ranks of the levels' statistics.
function admits(set, { bins, ranks }, level) {
  if (bins) return Boolean(hasBin(set, bins[level]));
  return set.every(([statistic, rank, isUpper]) => ranks[statistic][level] < rank === Boolean(isUpper));
}

// Gives a test of a condition. A level that is on the page finds the conditions that admit it, also those that do not name it.
function conditionTest(term, features) {
  const levelsFound = new Map();
  function levelsOf(feature) {
    if (!levelsFound.has(feature)) {
      const name = wordsOf(feature.name);
      feature.words ??= feature.levels.map((level) => [...name, "=", ...wordsOf(level)]);
      levelsFound.set(feature, [...feature.words.keys()].filter((level) => holds(feature.words[level], term)));
    }
    return levelsFound.get(feature);
  }
  return (condition) => {
    const { text, set, isNegated } = condition, feature = features[condition.feature];
    if (set && levelsOf(feature).some((level) => admits(set, feature, level))) return true;
    // A range also reads as its lower bound is usually typed.
    condition.words ??= wordsOf(text.replace(/^(.+?) < (.+?)<= /, "$2> $1 $&"));
    if (!isNegated || isNegation(term)) return holds(condition.words, term);
    return holds(wordsOf(`${feature.name} or missing`), term);
  };
}

function ruleFilter(query, features) {
  const tests = termsOf(query).map((term) => {
    const isFound = conditionTest(term, features);
    return (rule) => rule.conditions.some(isFound) || (rule.words ??= rule.cells.map(wordsOf)).some((words) => holds(words, term));
  });
  return (rule) => tests.every((test) => test(rule));
}
