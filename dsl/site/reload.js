// `opdsl serve` adds this to each page: it reloads after a good build, and shows what one found.
(() => {
  const version = document.currentScript.dataset.version;
  const panel = document.createElement("pre");
  panel.id = "opdsl-problems";
  panel.setAttribute("role", "alert");
  panel.style.cssText = `position: fixed; inset: auto 0 0; z-index: 100; max-height: 50vh;
    overflow: auto; margin: 0; padding: 1rem; border-top: 4px solid;
    background: #1c1517; color: #f4eaea; font: 13px/1.5 ui-monospace, monospace`;
  const text = panel.appendChild(document.createElement("span"));
  const hide = document.createElement("button");
  hide.textContent = "Hide";
  hide.style.cssText = "float: right; position: sticky; top: 0";
  hide.onclick = () => panel.remove();
  panel.prepend(hide);

  async function check() {
    try {
      const state = await (await fetch("/.opdsl/state")).json();
      if (state.version !== version) return location.reload();
      if (text.textContent !== state.problems) {
        text.textContent = state.problems;
        panel.style.borderTopColor = state.failed ? "#e5484d" : "#f5a524";
        if (state.problems) document.body.append(panel);
        else panel.remove();
      }
    } catch {
      // The server has stopped, and may be started again.
    }
    setTimeout(check, 800);
  }
  check();
})();
