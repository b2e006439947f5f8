// The what-if panel. Users' text is only ever read from JSON and written with textContent.
(() => {
  const form = document.getElementById("what-if"), part = name => form.querySelector("." + name);
  const columns = JSON.parse(document.getElementById("columns").textContent);
  // With up to so many changes, each gets its exact Shapley share. More are taken in order, forwards and backwards.
  const MOST_SHARED = 7;
  const plain = text => text.normalize("NFKC").trim().replace(/\s+/g, " ").toLowerCase();

  function shown(value, like = value) {
    const size = Math.abs(like), digits = Math.min(Math.max(3 - Math.floor(Math.log10(size || 1)), 0), 20);
    const isPlain = size < 1e15 && (size > 1e-5 || !size);
    const text = isPlain ? value.toLocaleString("en-US", {minimumFractionDigits: value % 1 ? digits : 0, maximumFractionDigits: digits}) : value.toPrecision(4);
    return text.replace(/^-0\.?0*$/, "0").replace(/^-/, "−");
  }

  function codeOf(column, text) {
    if (!text.trim()) return column.levels + 1;
    if (!column.codes) {
      column.codes = new Map(column.labels.map((label, at) => [plain(label), at + 1]));
      column.labels.forEach((label, at) => column.codes.set("=" + label, at + 1));
    }
    return column.codes.get("=" + text) ?? column.codes.get(plain(text)) ?? 0;
  }

  // As the model's functions take it. A level that the model has not met is 0 for text, and otherwise no level's value.
  function read(column) {
    const input = column.input, text = input.value;
    if (column.labels) return codeOf(column, text);
    if (text === "") return column.levels ? column.levels + 1 : NaN;
    if (text === "other") return column.levels ? 0 : Math.max(...[...input.options].map(o => +o.value || 0)) + 0.371;
    if (input.type.startsWith("date")) return input.valueAsNumber / 864e5;
    if (input.type !== "number" || column.zero === "0") return +text;
    return /^-?\d+$/.test(text) ? Number(BigInt(text) - BigInt(column.zero)) : text - column.zero;
  }

  function row() {
    const x = [];
    for (const column of columns) x[column.place] = read(column);
    return x;
  }

  const key = columns.find(column => column.isKey);
  const modelOf = x => models[key ? [...key.input.options].findIndex(option => +option.value === x[key.place]) : 0];

  // Each changed column's share of the way from the usual row's prediction to this row's. They add up to all of it.
  function shares(x, changed) {
    const at = isChanged => {
      const mixed = usual.slice();
      changed.forEach((column, k) => { if (isChanged(k)) mixed[column.place] = x[column.place]; });
      return modelOf(mixed).predict(mixed);
    };
    const n = changed.length;
    if (n > MOST_SHARED) {
      return changed.map((_, k) => (at(j => j <= k) - at(j => j < k) + at(j => j >= k) - at(j => j > k)) / 2);
    }
    const values = Array.from({length: 1 << n}, (_, set) => at(k => set >> k & 1));
    const factorial = k => (k ? k * factorial(k - 1) : 1), size = set => set && (set & 1) + size(set >> 1);
    return changed.map((_, k) => values.reduce((sum, value, set) => set >> k & 1 ? sum
      : sum + (values[set | 1 << k] - value) * factorial(size(set)) * factorial(n - 1 - size(set)) / factorial(n), 0));
  }

  function doubtOf(column, value) {
    const isMissing = column.levels ? value > column.levels : isNaN(value);
    if (isMissing) return column.gaps ? "" : "was never missing in training";
    if (column.levels ? !value : column.input.value === "other") return "has a value that the model has not seen";
    const isOutside = column.range && (value < column.range[0] || value > column.range[1]);
    return isOutside ? "is outside the range of the training rows" : "";
  }

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), {className});
    made.append(...children);
    return made;
  }

  function update() {
    const x = row(), model = modelOf(x), prediction = model.predict(x), isKnown = isFinite(prediction);
    const bounds = isKnown ? model.bounds(x) : [], moves = [];
    const changed = columns.filter(column => !column.isWeight && !Object.is(x[column.place], usual[column.place]));
    const like = Math.min(Math.abs(prediction) || Infinity, 10 * (bounds[1] - bounds[0]) || Infinity);
    const inFull = value => shown(value, isFinite(like) ? Math.max(like, Math.abs(value) * 1e-9) : value);
    Object.assign(form.dataset, {prediction, lower: bounds[0] ?? NaN, upper: bounds[1] ?? NaN});
    part("prediction").textContent = isKnown ? inFull(prediction) : "none";
    part("interval").textContent = !isKnown ? "The model has no prediction for these values."
      : bounds.length && bounds.every(isFinite) ? `90% of such rows should lie from ${bounds.map(inFull).join(" to ")}.` : "";
    if (isKnown && changed.length) {
      const found = shares(x, changed), largest = Math.max(...found.map(Math.abs)) || 1;
      const order = found.map((_, k) => k).sort((a, b) => Math.abs(found[b]) - Math.abs(found[a]));
      for (const k of found.every(isFinite) ? order : []) {
        const bar = element("i", found[k] < 0 ? "down" : "up"), sign = found[k] > 0 ? "+" : "";
        bar.style.width = `${100 * Math.abs(found[k]) / largest}%`;
        const amount = element("div", "amount", sign + shown(found[k], largest));
        amount.dataset.share = found[k];
        moves.push(element("b", "", changed[k].name), element("div", "track", bar), amount);
      }
    }
    part("moves").replaceChildren(...moves);
    part("moved").textContent = moves.length ? `What moved it from ${inFull(start)}, the starting row's:`
      : "Change an input to see what moves it.";
    const doubts = columns.map(column => [column.name, doubtOf(column, x[column.place])]).filter(([, why]) => why);
    part("doubts").replaceChildren(...doubts.map(([name, why]) => element("li", "", element("code", "", name), ` ${why}.`)));
  }

  for (const column of columns) {
    column.input = document.getElementById("x" + column.place);
    const slider = column.input.parentNode.querySelector("[type=range]");
    slider?.addEventListener("input", () => { column.input.value = slider.value; });
    column.input.addEventListener("input", () => { if (slider && column.input.value) slider.value = column.input.value; });
  }
  form.reset();
  const usual = row(), start = modelOf(usual).predict(usual);
  form.querySelector("fieldset").disabled = false;
  form.addEventListener("input", update);
  form.addEventListener("reset", () => setTimeout(update));
  form.addEventListener("submit", event => event.preventDefault());
  update();
})();
