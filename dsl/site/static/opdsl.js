// Suggests operators while the reader types in the search box. Enter alone searches all text.
(() => {
  const input = document.querySelector("input.sidebar-search");
  if (!input) return;
  const root = document.documentElement.dataset.content_root ?? "";
  const list = document.createElement("div");
  list.className = "opdsl-suggestions";
  input.form.after(list);
  input.autocomplete = "off";

  // Lower is better: the name itself, its start, a part of it, then words of the summary.
  function rank([name, , summary], query) {
    // `top_k`, `TopK` and `top k` are one name.
    const [plain, joined] = [name, query].map((text) => text.toLowerCase().replace(/[_ ]/g, ""));
    if (plain.includes(joined)) return plain === joined ? 0 : plain.startsWith(joined) ? 1 : 2;
    const text = `${name} ${summary.replace(/<[^>]*>/g, "")}`.toLowerCase();
    return query.split(" ").every((word) => text.includes(word)) ? 3 : Infinity;
  }

  function suggestion([name, page, summary]) {
    const link = document.createElement("a");
    link.href = root + page;
    link.appendChild(document.createElement("code")).textContent = name;
    link.appendChild(document.createElement("span")).innerHTML = summary; // escaped by the build
    return link;
  }

  function suggest() {
    const query = input.value.trim().toLowerCase();
    const best = ((query && window.opdslSuggestions) || [])
      .map((entry) => [rank(entry, query), entry])
      .filter(([score]) => score < Infinity)
      .sort((a, b) => a[0] - b[0] || a[1][0].length - b[1][0].length)
      .slice(0, 8);
    list.replaceChildren(...best.map(([, entry]) => suggestion(entry)));
  }

  function load() {
    const script = document.createElement("script");
    script.src = `${root}_static/opdsl-suggestions.js`;
    script.onload = suggest;
    document.head.append(script);
  }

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

  input.addEventListener("focus", load, { once: true });
  input.addEventListener("input", suggest);
  input.addEventListener("keydown", move);
  list.addEventListener("keydown", move);
})();
