// Finds operators by their names and their words. One ranking fills the list under the search box
// and heads the page of results, where Sphinx's search of all text follows it.
(() => {
  const root = document.documentElement.dataset.content_root ?? "";
  const FILLERS = new Set(["a", "an", "and", "in", "of", "the", "to"]);
  const SINGULARS = new Map([["axes", "axis"], ["indices", "index"], ["matrices", "matrix"]]);

  // `top_k`, `TopK` and `top k` are one name.
  const joined = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  const stem = (word) => (SINGULARS.get(word) ?? word).replace(/(?<=...)(ing|ed|es|s|e)$/, "");
  const words = (text) =>
    (text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? []).filter((w) => !FILLERS.has(w)).map(stem);
  const has = (list, phrase) => phrase.every((word) => list.includes(word));
  const same = (one, other) => has(one, other) && has(other, one);

  let loading;
  const load = () =>
    (loading ??= new Promise((resolve) => {
      const script = document.createElement("script");
      script.src = `${root}_static/opdsl-search.js`;
      script.onload = () => resolve(prepare(window.opdslSearch));
      document.head.append(script);
    }));

  function prepare({ entries, synonyms }) {
    for (const entry of entries) {
      const [name] = entry.names;
      const short = name.split(".").at(-1); // without its submodule
      entry.keys = [...entry.names, short].map(joined);
      entry.short = words(short);
      const summary = entry.summary.replace(/<[^>]*>|&\w+;/g, " ");
      entry.places = [name, summary, entry.text].map(words);
    }
    return { entries, synonyms: synonyms.map((line) => line.map(words)) };
  }

  // Lower is better: a name, another word for it, a part of it, and then each word by itself.
  function rank(entry, query, alike) {
    const key = joined(query);
    if (entry.keys.includes(key)) return 0;
    if (alike(words(query)).some((phrase) => same(phrase, entry.short))) return 1;
    if (entry.keys.some((name) => name.startsWith(key))) return 2;
    const costs = words(query).map((word) => {
      const inPlace = entry.places.map((place, distance) => {
        if (place.includes(word)) return 2 * distance;
        if (place.some((other) => other.startsWith(word))) return 2 * distance + 0.5;
        return alike([word]).some((phrase) => has(place, phrase)) ? 2 * distance + 1 : Infinity;
      });
      return Math.min(...inPlace);
    });
    const byWords = costs.length ? 3 + costs.reduce((a, b) => a + b) / costs.length : Infinity;
    return Math.min(byWords, entry.keys.some((name) => name.includes(key)) ? 6 : Infinity);
  }

  async function find(query) {
    if (!joined(query)) return [];
    const { entries, synonyms } = await load();
    const known = new Map();
    function alike(phrase) {
      const key = phrase.join(" ");
      const holds = (line) => line.some((other) => same(other, phrase));
      if (!known.has(key)) known.set(key, synonyms.filter(holds).flat());
      return known.get(key);
    }
    // A name may be pasted with its package in front.
    const qualified = (entry) => query.trim().endsWith(`.${entry.names[0]}`);
    return entries
      .map((entry) => [qualified(entry) ? 0.5 : rank(entry, query, alike), entry])
      .filter(([score]) => score < Infinity)
      .sort((a, b) => a[0] - b[0] || a[1].names[0].length - b[1].names[0].length)
      .map(([, entry]) => link(entry));
  }

  function link({ names, page, summary }) {
    const a = document.createElement("a");
    a.href = root + page;
    a.appendChild(document.createElement("code")).textContent = names[0];
    a.appendChild(document.createElement("span")).innerHTML = summary; // escaped by the build
    return a;
  }

  function suggestUnder(input) {
    const list = document.createElement("div");
    list.className = "opdsl-suggestions";
    input.form.after(list);
    input.autocomplete = "off";

    function move(event) {
      const stops = [input, ...list.children];
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (step) {
        event.preventDefault();
        stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
      } else if (event.key === "Escape") {
        list.replaceChildren();
        input.focus();
      }
    }

    input.addEventListener("focus", load);
    input.addEventListener("input", async () => {
      await load();
      list.replaceChildren(...(await find(input.value)).slice(0, 8));
    });
    input.addEventListener("keydown", move);
    list.addEventListener("keydown", move);
  }

  async function lead(results, query) {
    const links = await find(query);
    if (!links.length) return;
    const list = document.createElement("ul");
    list.className = "search opdsl-found";
    for (const a of links) list.appendChild(document.createElement("li")).append(a);
    const pages = new Set(links.map((a) => a.pathname));

    // Sphinx adds its heading and then its results, one at a time.
    function arrange() {
      const theirs = results.querySelector("ul.search:not(.opdsl-found)");
      if (theirs && !list.isConnected) theirs.before(list);
      for (const a of theirs?.querySelectorAll("li > a") ?? []) {
        if (pages.has(a.pathname)) a.parentNode.remove();
      }
    }
    new MutationObserver(arrange).observe(results, { childList: true, subtree: true });
    arrange();
  }

  const input = document.querySelector("input.sidebar-search");
  if (input) suggestUnder(input);
  const results = document.getElementById("search-results");
  if (results) lead(results, new URLSearchParams(location.search).get("q") ?? "");
})();

// The build puts a script that runs by itself behind each example. Have the button copy that.
document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest?.(".opdsl-example .copybtn");
    const script = button?.closest(".opdsl-example").querySelector(".opdsl-script");
    if (!script) return;
    script.id ||= `script-of-${button.dataset.clipboardTarget.slice(1)}`;
    button.dataset.clipboardTarget = `#${script.id}`;
  },
  true,
);
