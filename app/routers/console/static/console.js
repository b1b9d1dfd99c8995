// Keeps a page's figures current, lets Enter send a message, and warms its prompt. Every page works without this script.
const PAUSE_MS = 3000;
const PATIENCE_MS = 20000;
const WARM_EVERY_MS = 3000;

// Makes a node look like its fresh copy by the smallest changes. A node that stays keeps its focus, its scroll
// position, its selection and what was typed into it.
function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.matches("input:not([type=hidden]), select, textarea")) return;
  // A button must not turn into another action while somebody reaches for it.
  if (node.dataset.action !== fresh.dataset.action) {
    node.classList.add("outdated");
    node.querySelector("button").disabled = true;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  updateChildren(node, fresh);
}

// Children are paired in order. One with an id or a label is found again when others come or go before it.
function updateChildren(parent, fresh) {
  const name = (node) => node.getAttribute?.("id") ?? node.getAttribute?.("aria-label") ?? "";
  const old = [...parent.childNodes];
  for (const child of [...fresh.childNodes]) {
    const place = old.findIndex((node) => node.nodeName === child.nodeName && name(node) === name(child));
    if (place === 0 || (place > 0 && name(child))) {
      old.splice(0, place).forEach((node) => node.remove());
      update(old.shift(), child);
    } else parent.insertBefore(child, old[0] ?? null);
  }
  old.forEach((node) => node.remove());
}

// A call is booked when it ends, which may be long after a rollout has, so this goes on while the page asks for it.
async function follow(region) {
  while (region.dataset.live) {
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    if (document.hidden) continue;
    const reply = await fetch(region.dataset.live, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
    const text = reply?.ok ? await reply.text().catch(() => "") : "";
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById(region.id);
    document.getElementById("signed-out").hidden = reply?.status !== 401;
    document.getElementById("unreachable").hidden = Boolean(fresh) || reply?.status === 401;
    if (fresh) update(region, fresh);
  }
}

// A phone's keyboard has no Shift+Enter, so there Enter starts a new line.
function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

// The model reads the prompt while the message is typed. Whatever becomes of that, the message can be sent.
function warmAhead(box) {
  let askedAt = -Infinity;
  const warm = () => {
    if (performance.now() - askedAt < WARM_EVERY_MS) return;
    askedAt = performance.now();
    const body = new URLSearchParams(new FormData(box.form));
    fetch(`${new URL(box.form.action).pathname}/warm`, { method: "POST", body }).catch(() => {});
  };
  box.addEventListener("focus", warm);
  box.addEventListener("input", warm);
  if (box === document.activeElement) warm();
}

document.querySelectorAll("[data-live]").forEach(follow);
for (const box of document.querySelectorAll("textarea[name=message]")) {
  box.addEventListener("keydown", sendOnEnter);
  warmAhead(box);
}
