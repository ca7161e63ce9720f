// `opdsl serve` adds this to each page: it reloads after a good build, and shows a failed one.
(() => {
  const version = document.currentScript.dataset.version;
  const panel = document.createElement("pre");
  panel.id = "opdsl-problems";
  panel.setAttribute("role", "alert");
  panel.style.cssText = `position: fixed; inset: auto 0 0; z-index: 100; max-height: 50vh;
    overflow: auto; margin: 0; padding: 1rem; border-top: 4px solid #e5484d;
    background: #1c1517; color: #f4eaea; font: 13px/1.5 ui-monospace, monospace`;

  async function check() {
    try {
      const state = await (await fetch("/.opdsl/state")).json();
      if (state.version !== version) return location.reload();
      const text = `The build failed, so this is the last good site.\n\n${state.problems}`;
      if (!state.problems) panel.remove();
      else if (!panel.isConnected || panel.textContent !== text) {
        panel.textContent = text;
        document.body.append(panel);
      }
    } catch {
      // The server has stopped, and may be started again.
    }
    setTimeout(check, 800);
  }
  check();
})();
