// Keeps a rollout's figures current. Every page works without this script.
const PAUSE_MS = 3000;
const PATIENCE_MS = 20000;

// A call is booked when it ends, which may be long after the last session took the refresh up, so this never stops.
async function follow(region) {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    if (document.hidden) continue;
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
    const text = reply?.ok ? await reply.text().catch(() => "") : "";
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById(region.id);
    document.getElementById("signed-out").hidden = reply?.status !== 401;
    document.getElementById("unreachable").hidden = Boolean(fresh) || reply?.status === 401;
    if (fresh && fresh.innerHTML !== region.innerHTML) region.replaceChildren(...fresh.childNodes);
  }
}

document.querySelectorAll("[data-live]").forEach(follow);
